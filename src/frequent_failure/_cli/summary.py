"""Adds up a ledger's hourly tallies into one row for each job and cause."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from .._base.text import counted
from .._ledger.ledger import HOUR, Tally
from .._sentry.preview import PREVIEW


@dataclass(slots=True)
class Row:
    job: str
    cause: str
    first_seen: float
    last_seen: float = 0
    message: str = ""
    hidden: int = 0
    gave_up: int = 0
    discarded: int = 0
    reported: int = 0
    #: Failures in each of the last 24 hours, oldest first.
    day: list[int] = field(default_factory=lambda: [0] * 24)


def summarise(tallies: Iterable[Tally], now: float) -> list[Row]:
    """The rows, worst first."""
    rows: dict[tuple[str, str], Row] = {}
    for tally in sorted(tallies, key=lambda tally: tally.last_seen):
        if tally.job == PREVIEW:
            continue
        if (row := rows.get(tally[:2])) is None:
            row = rows[tally[:2]] = Row(tally.job, tally.cause, tally.first_seen)
        row.last_seen, row.message = tally.last_seen, tally.message
        # An hour can be below zero: a failure hidden in the one before turned out to be final.
        row.hidden = max(row.hidden + tally.hidden, 0)
        row.gave_up += tally.gave_up
        row.discarded += tally.discarded
        row.reported += tally.reported
        if (age := max(int(now // HOUR - tally.last_seen // HOUR), 0)) < 24:
            row.day[23 - age] += max(tally.hidden + tally.gave_up + tally.discarded, 1)
    return sorted(rows.values(), key=lambda row: (-row.gave_up, -row.hidden, row.job, row.cause))


def describe_preview(tallies: Iterable[Tally]) -> list[str]:
    if not (counts := [tally for tally in tallies if tally.job == PREVIEW]):
        return []
    got, would_get = sum(each.hidden for each in counts), sum(each.reported for each in counts)
    return [f"Preview: Sentry got {counted(got, 'event')}, and would have got {would_get:,}."]
