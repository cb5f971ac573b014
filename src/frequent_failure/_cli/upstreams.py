"""The upstreams in the report, and holding or releasing one by hand."""

import time
from collections.abc import Callable, Iterator
from datetime import datetime

from .._base.text import counted, one_line
from .._storage.ledger import LATELY, Ledger
from .._upstreams.circuit import CircuitState


def describe(ledger: Ledger) -> list[str]:
    """A line for each upstream that is down or held, and then for each that was lately."""
    now = time.time()
    found = (line for row in ledger.upstreams(now) for line in _lines(*row, now))
    return [one_line(line) for _, line in sorted(found)]


def _lines(name: str, text: str, waiting: int, now: float) -> Iterator[tuple[int, str]]:
    state, held = CircuitState.loads(text), f"{counted(waiting, 'job')} held"
    cause = f", last cause {state.cause}" if state.cause else ""
    if state.held_until > now:
        yield 0, f"{name} is held by hand until {_clock(state.held_until)}: {held}"
    elif state.limited_until > now:
        yield 0, f"{name} asked for a pause until {_clock(state.limited_until)}: {held}{cause}"
    elif state.down_since:
        pace = f", {state.pace:.0f} let through a second" if state.pace else ""
        yield 0, f"{name} is down since {_clock(state.down_since)}: {held}{pace}{cause}"
    elif waiting and state.history.failing():
        yield 0, f"{name} is failing for some jobs: {held}{cause}"
    elif state.last_outage and state.last_outage[1] > now - LATELY:
        since, until, count = state.last_outage
        span = f"from {_clock(since)} to {_clock(until)}"
        yield 1, f"{name} was down {span}: {counted(int(count), 'job')} held{cause}"


def _clock(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def hold(ledger: Ledger, name: str, seconds: float) -> str:
    until = time.time() + seconds
    _change(ledger, name, lambda state: state._replace(held_until=until))
    return f"{name} is held until {_clock(until)}. Its jobs wait, and spend no attempt."


def release(ledger: Ledger, name: str) -> str:
    now = time.time()
    text, waiting = ledger.upstream(name, now)
    if text is None:
        known = ", ".join(sorted(name for name, *_ in ledger.upstreams(now))[:20]) or "none"
        raise LookupError(f"no upstream named {name} is down or held. The ledger knows: {known}")
    _change(
        ledger, name, lambda state: state._replace(held_until=0, backlog=waiting).recovered(now)
    )
    return f"{name} is released. What waits ({counted(waiting, 'job')}) may run again."


def _change(ledger: Ledger, name: str, step: Callable[[CircuitState], CircuitState]) -> None:
    is_done, text = False, None
    while not is_done:
        changed = step(CircuitState.loads(text))._replace(changed=time.time())
        is_done, text = ledger.swap(name, text, changed.dumps())
