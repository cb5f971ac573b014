"""`upstreams()`: the state of each, for a program to read."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from .._base.log import log
from .._classify.runners import installed
from .._ledger import open_ledger
from .._ledger.ledger import Ledger
from .._settings import VARIABLE, settings
from .circuit import CircuitState
from .shared import circuits


@dataclass(frozen=True, slots=True)
class UpstreamStatus:
    name: str
    #: It is `"held"` by hand.
    state: Literal["up", "down", "held"]
    #: When that state began, if it is known.
    since: datetime | None
    #: How many jobs wait for it.
    held: int
    #: Its last fault, such as "503 from api.example.com", while it is down or jobs wait.
    cause: str | None


def upstreams(ledger: str | None = None) -> list[UpstreamStatus]:
    """Each upstream that jobs have used, by name. If the ledger cannot be read, this raises.

    waiting = sum(each.held for each in upstreams())
    """
    if found := open_ledger(ledger) if ledger else _default_ledger():
        return of_each(found)
    if not circuits:
        log.warning("upstreams() has no ledger to read: pass its URL, or set %s", VARIABLE)
    now = time.time()
    here = [(name, each.read(now), each.waiting) for name, each in sorted(circuits.items())]
    return [_status(*each, now) for each in here]


def _default_ledger() -> Ledger | None:
    settings.read_environment()
    for offer in filter(None, list(installed.values())):
        offer()
    return settings.ledger.shared


def of_each(ledger: Ledger) -> list[UpstreamStatus]:
    now = time.time()
    return [_status(*each, now) for each in read(ledger, now)]


def read(ledger: Ledger, now: float) -> list[tuple[str, CircuitState, int]]:
    """Each one's name, its state, and how many jobs wait."""
    rows = sorted(ledger.upstreams(now))
    return [(name, _as_of(now, text, waiting), waiting) for name, text, waiting in rows]


def _as_of(now: float, text: str, waiting: int) -> CircuitState:
    """It takes a call to record that an outage is over, and none may have come."""
    state = CircuitState.loads(text).without_a_silent_outage(now)
    return state.recovered(state.changed) if state.pace and not waiting else state


def _status(name: str, circuit: CircuitState, waiting: int, now: float) -> UpstreamStatus:
    state: Literal["up", "down", "held"]
    if circuit.held_until > now:
        state, since = "held", circuit.held_since
    elif circuit.down_since:
        state, since = "down", circuit.down_since
    else:
        state, since = "up", max((circuit.held_until, *circuit.last_outage[1:2]))
    cause = circuit.cause if circuit.down_since or (waiting and circuit.history.failing()) else ""
    moment = datetime.fromtimestamp(since, UTC) if since else None
    return UpstreamStatus(name, state, moment, waiting, cause or None)
