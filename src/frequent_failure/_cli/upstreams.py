"""The upstreams in the report, and holding or releasing one by hand."""

import difflib
import time
from collections.abc import Callable
from dataclasses import asdict

from .._base.text import counted, one_line
from .._ledger.ledger import Ledger
from .._upstreams import outages, status
from .._upstreams.circuit import CircuitState
from .times import clock, iso

#: The outages that a report lists. An upstream that flaps may have hundreds.
_LONGEST = 20


def describe(ledger: Ledger, since: float) -> list[str]:
    """A line for each upstream whose jobs wait, and then for each outage that is over."""
    now = time.time()
    states = status.read(ledger, now)
    lines = [line for each in states if (line := _trouble(*each, now))]
    past = [each for each in outages.read(ledger, states, now) if each.until >= since]
    longest = sorted(past, key=lambda each: each.since - each.until)[:_LONGEST]
    for each in sorted(longest, key=lambda each: each.since):
        span = f"from {clock(each.since)} to {clock(each.until)}"
        lines.append(f"{each.name} was down {span}: {_facts(each.backlog, each.cause)}")
    if more := len(past) - len(longest):
        lines.append(f"The list leaves out {counted(more, 'shorter outage')}.")
    return list(map(one_line, lines))


def describe_each(ledger: Ledger) -> list[str]:
    now = time.time()
    lines = (_trouble(*each, now) or f"{each[0]} is up" for each in status.read(ledger, now))
    return list(map(one_line, lines))


def as_json(ledger: Ledger) -> list[dict[str, object]]:
    return [
        {**asdict(each), "since": each.since and iso(each.since.timestamp())}
        for each in status.of_each(ledger)
    ]


def _trouble(name: str, state: CircuitState, waiting: int, now: float) -> str | None:
    facts = _facts(waiting, state.cause, state.pace)
    if state.held_until > now:
        return f"{name} is held by hand until {clock(state.held_until)}: {_facts(waiting)}"
    if state.limited_until > now:
        return f"{name} asked for a pause until {clock(state.limited_until)}: {facts}"
    if state.down_since:
        return f"{name} is down since {clock(state.down_since)}: {facts}"
    if waiting and state.history.failing():
        return f"{name} is failing for some jobs: {facts}"
    return f"{name} is up: {_facts(waiting)}" if waiting else None


def _facts(waiting: int, cause: str = "", pace: float = 0) -> str:
    parts = f"{counted(waiting, 'job')} held", pace and f"{pace:.0f} let through a second"
    return ", ".join(str(part) for part in (*parts, cause and f"last cause {cause}") if part)


def check_name(ledger: Ledger, name: str, is_new: bool) -> str | None:
    """Refuse what looks like a slip. Return a warning if no job has used the name."""
    known = [
        each for each, state, _ in status.read(ledger, time.time()) if state.is_used or state.cause
    ]
    if name in known or is_new:
        return None
    unused = f"no job has used an upstream named {name}"
    if close := difflib.get_close_matches(name, known, 1):
        raise LookupError(
            f"{unused}, so nothing is held. Did you mean {close[0]}? If not, add --new."
        )
    nearest = difflib.get_close_matches(name, known, 1, cutoff=0)
    return f"{unused}, so this may hold nothing." + "".join(
        f" The nearest is {n}." for n in nearest
    )


def hold(ledger: Ledger, name: str, seconds: float) -> str:
    until = (now := time.time()) + seconds

    def step(state: CircuitState) -> CircuitState:
        since = state.held_since if state.held_until > now else now
        return state._replace(held_since=since, held_until=until)

    _change(ledger, name, step)
    return f"{name} is held until {clock(until)}. Its jobs wait, and spend no attempt."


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
    outages.add(ledger, name, changed)
