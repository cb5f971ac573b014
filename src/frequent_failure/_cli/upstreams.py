"""The upstreams in the report, and holding or releasing one by hand."""

import time
from collections.abc import Callable, Iterator
from datetime import datetime

from .._base.text import counted, one_line
from .._rules.outage import Health
from .._storage.ledger import LATELY, Ledger


def describe(ledger: Ledger) -> list[str]:
    """A line for each upstream that is down or held, and then for each that was lately."""
    now = time.time()
    found = (line for row in ledger.upstreams(now) for line in _lines(*row, now))
    return [one_line(line) for _, line in sorted(found)]


def _lines(name: str, text: str, waiting: int, now: float) -> Iterator[tuple[int, str]]:
    health, held = Health.loads(text), f"{counted(waiting, 'job')} held"
    cause = f", last cause {health.cause}" if health.cause else ""
    if health.held_until > now:
        yield 0, f"{name} is held by hand until {_clock(health.held_until)}: {held}"
    elif health.down_since:
        yield 0, f"{name} is down since {_clock(health.down_since)}: {held}{cause}"
    elif health.limited_until > now:
        yield 0, f"{name} asked for a pause until {_clock(health.limited_until)}: {held}{cause}"
    elif health.last_outage and health.last_outage[1] > now - LATELY:
        since, until, count = health.last_outage
        span = f"from {_clock(since)} to {_clock(until)}"
        yield 1, f"{name} was down {span}: {counted(int(count), 'job')} held{cause}"


def _clock(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def hold(ledger: Ledger, name: str, seconds: float) -> str:
    until = time.time() + seconds
    _change(ledger, name, lambda health: health._replace(held_until=until))
    return f"{name} is held until {_clock(until)}. Its jobs wait, and spend no attempt."


def release(ledger: Ledger, name: str) -> str:
    now = time.time()
    text, waiting = ledger.upstream(name, now)
    if text is None:
        known = ", ".join(sorted(name for name, *_ in ledger.upstreams(now))[:20]) or "none"
        raise LookupError(f"no upstream named {name} is down or held. The ledger knows: {known}")
    free = {"held_until": 0, "limited_until": 0}
    _change(ledger, name, lambda health: health.succeeded(now, waiting)._replace(**free))  # type: ignore[arg-type]
    return f"{name} is released. What waits ({counted(waiting, 'job')}) may run again."


def _change(ledger: Ledger, name: str, step: Callable[[Health], Health]) -> None:
    is_done, text = False, None
    while not is_done:
        changed = step(Health.loads(text))._replace(changed=time.time())
        is_done, text = ledger.swap(name, text, changed.dumps())
