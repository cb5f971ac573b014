"""Draws runs of the outage benchmark as an SVG."""

from bisect import bisect
from datetime import datetime

WIDTH, PANEL, LEFT, PLOT, SPAN = 760, 190, 96, 560, 80
COLOURS = {"waiting": "#2563eb", "dead": "#dc2626", "done": "#15803d"}


def seconds_of(event):
    return datetime.fromisoformat(event["timestamp"].replace("Z", "+00:00")).timestamp()


def draw(panels, jobs, arrivals):
    height = PANEL * len(panels) + 24
    parts = [f'<rect width="{WIDTH}" height="{height}" fill="white"/>']
    for number, (title, run) in enumerate(panels.items()):
        parts += [f'<g transform="translate({LEFT} {PANEL * number + 30})">']
        parts += [*_panel(title, run, jobs, arrivals), "</g>"]
    parts += [_text(LEFT + _x(t), height - 8, f"{t} s", "middle") for t in range(0, SPAN + 1, 20)]
    style = 'font-family="sans-serif" font-size="12" fill="#374151"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" {style}>'
    return "\n".join([head, *parts, "</svg>\n"])


def _panel(title, run, jobs, arrivals):
    yield f'<rect width="{_x(run.back)}" height="110" fill="#f3f4f6"/>'
    yield f'<text y="-8" font-size="14" font-weight="bold">{title}</text>'
    yield _text(6, 16, "the upstream is down")
    yield _text(-8, 10, f"{jobs} jobs", "end")
    yield _text(-8, 110, "0", "end")
    counts = {
        key: lambda t, key=key: bisect(sorted(getattr(run, key)), t) for key in ("dead", "done")
    }
    counts["waiting"] = lambda t: (
        min(t / arrivals, 1) * jobs - counts["dead"](t) - counts["done"](t)
    )
    for place, (name, count) in enumerate(counts.items()):
        points = " ".join(
            f"{_x(t / 2)},{110 - count(t / 2) / jobs * 110:.0f}" for t in range(2 * SPAN + 1)
        )
        yield f'<polyline points="{points}" fill="none" stroke="{COLOURS[name]}" stroke-width="2"/>'
        label = name if name == "waiting" else f"{count(SPAN):.0f} {name}"
        yield f'<text x="{PLOT + 8}" y="{30 + place * 18}" fill="{COLOURS[name]}">{label}</text>'
    for y, name, times in (118, "failed calls", run.calls), (136, "Sentry events", run.events):
        marks = "".join(f"M{x} {y}v12" for x in sorted({_x(t) for t in times if t <= SPAN}))
        yield f'<path d="{marks}" stroke="#374151"/>'
        yield _text(-8, y + 10, name, "end")
        yield _text(PLOT + 8, y + 10, f"{len(times):,}")


def _x(seconds):
    return round(seconds / SPAN * PLOT)


def _text(x, y, text, anchor="start"):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>'
