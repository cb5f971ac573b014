"""A week of outages that are over. They are one more list in the ledger."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from .._ledger.ledger import KEEP, Ledger
from .circuit import CircuitState

#: An upstream's name has no capitals, so this is no upstream's list.
_LIST = "OUTAGES"
_MOST_READ = 10_000


class Outage(NamedTuple):
    name: str
    since: float
    until: float
    backlog: int
    cause: str


def add(ledger: Ledger, name: str, state: CircuitState) -> None:
    if outage := _last(name, state):
        ledger.hold(_LIST, [json.dumps(outage)], outage.until + KEEP)


def read(
    ledger: Ledger, states: Iterable[tuple[str, CircuitState, int]], now: float
) -> list[Outage]:
    """With the last of each state, which is all that a worker of an older release keeps."""
    latest = filter(None, (_last(name, state) for name, state, _ in states))
    listed = (Outage(*json.loads(text)) for text in ledger.listed(_LIST, now, _MOST_READ))
    return list({each[:2]: each for each in (*latest, *listed)}.values())


def _last(name: str, state: CircuitState) -> Outage | None:
    if not state.last_outage:
        return None
    since, until, backlog = state.last_outage
    return Outage(name, since, until, int(backlog), state.cause)
