"""Draws the report with rich."""

import math
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console, Group
from rich.live import Live
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from .._base.text import one_line
from .summary import Row

_BARS, _PLAIN_BARS = "·▁▂▃▄▅▆▇█", "._,-=+*%#"
_REFRESH = 2
_COUNTS = {"hidden": "none", "gave_up": "bold red", "discarded": "yellow", "reported": "cyan"}


def show(rows: list[Row]) -> None:
    Console().print(Segments(_draw(rows)), crop=False)


def watch(read: Callable[[], tuple[list[str], list[Row]]]) -> None:
    """Redraw what `read` returns, notices and rows, until interrupted."""
    with Live(auto_refresh=False) as live:
        while True:
            notices, rows = read()
            fitting = max((live.console.height - len(notices)) // 3 - 1, 1)
            view = Group(*map(Text, notices), Segments(_draw(rows[:fitting]) if rows else ()))
            live.update(view, refresh=True)
            if not live.console.is_terminal:  # where rich draws nothing until the end
                live.console.print(view, crop=False)
            time.sleep(_REFRESH)


def _draw(rows: list[Row]) -> Iterator[Segment]:
    """Names and messages get lines of their own, so that 80 columns never cut one short.

    A segment takes no markup, and `one_line` leaves no terminal codes.
    """
    now, bold, dim = time.time(), Style(bold=True), Style(dim=True)
    titles = "".join(f"{name.replace('_', ' '):>10}" for name in _COUNTS)
    yield Segment(f"{titles}  {'first':>5} {'last':>5}  last 24 hours\n", bold)
    for row in rows:
        yield Segment(one_line(row.job), bold)
        yield Segment(f"  {one_line(row.cause)}\n")
        for name, style in _COUNTS.items():
            count = getattr(row, name)
            yield Segment(f"{count:>10,}", Style.parse(style) if count else dim)
        yield Segment(f"  {_ago(now - row.first_seen):>5} {_ago(now - row.last_seen):>5}  ")
        yield Segment(f"{_sparkline(row.day)}\n", Style.parse("magenta"))
        yield Segment(f"    {one_line(row.message)}\n", dim)


def _sparkline(hours: list[int]) -> str:
    top = max(*hours, 1)
    bars = _BARS if "utf" in (sys.stdout.encoding or "utf-8").lower() else _PLAIN_BARS
    return "".join(bars[math.ceil(count / top * 8)] for count in hours)


def _ago(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"
