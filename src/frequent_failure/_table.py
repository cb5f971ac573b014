"""Draws the report with rich."""

import math
import time
from collections.abc import Callable

from rich.console import Console
from rich.live import Live
from rich.text import Text

from ._summary import Row
from ._text import one_line

_BARS = "·▁▂▃▄▅▆▇█"
_REFRESH = 2
_COUNTS = {"hidden": "dim", "gave_up": "bold red", "discarded": "yellow", "reported": "cyan"}


def show(rows: list[Row]) -> None:
    console = Console(highlight=False)
    console.print(_draw(rows), soft_wrap=True)


def watch(read: Callable[[], list[Row] | str]) -> None:
    """Redraw what `read` returns, rows or a notice, until interrupted."""
    with Live(auto_refresh=False) as live:
        while True:
            rows = read()
            fitting = max(live.console.height // 4, 1)
            live.update(
                Text(rows) if isinstance(rows, str) else _draw(rows[:fitting]), refresh=True
            )
            time.sleep(_REFRESH)


def _draw(rows: list[Row]) -> Text:
    """Names and messages get lines of their own, so that 80 columns never cut one short.

    `Text.append` takes no markup, and `one_line` leaves no terminal codes.
    """
    now, text = time.time(), Text()
    titles = "".join(f"{name.replace('_', ' '):>10}" for name in _COUNTS)
    text.append(f"{titles}  {'first':>5} {'last':>5}  last 24 hours", "bold")
    for row in rows:
        text.append(f"\n{one_line(row.job)}", "bold").append(f"  {one_line(row.cause)}\n")
        for name, style in _COUNTS.items():
            count = getattr(row, name)
            text.append(f"{count:>10,}", style if count else "dim")
        text.append(f"  {_ago(now - row.first_seen):>5} {_ago(now - row.last_seen):>5}  ")
        text.append(_sparkline(row.day), "magenta").append(f"\n    {one_line(row.message)}", "dim")
    return text


def _sparkline(hours: list[int]) -> str:
    top = max(*hours, 1)
    return "".join(_BARS[math.ceil(count / top * 8)] for count in hours)


def _ago(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"
