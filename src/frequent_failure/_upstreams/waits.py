"""How long a held job waits, in seconds. Each `chance` is random, from 0 to 1."""

from .circuit import CircuitState
from .upstream import Upstream

LONGEST_HOLD = 900
#: Held jobs that cannot be woken come back by themselves, at most this many a second.
_RETURNS_A_SECOND = 15


def until_woken(state: CircuitState, now: float, waiting: int, upstream: Upstream) -> float:
    """No waker knows the job's `Upstream`, so the wait ends when that has something to do."""
    ends = [state.down_since + upstream.hold_for]
    if state.down_since:  # a function that has not failed waits only for a hold by hand
        ends.append(state.held_until)
    if state.pace:  # its turn should come by then, and if the waker has failed it must ask again
        ends.append(now + 5 + waiting / state.pace)
    if upstream.alert_after is not None:
        alert = state.down_since + upstream.alert_after
        ends += [alert] if alert < state.limited_until else []  # no probe will send it
    return min([LONGEST_HOLD, *(max(end - now, 1) for end in ends if end > now)])


def until_asking(
    state: CircuitState, now: float, waiting: int, has_gate: bool, chance: float
) -> float:
    """For a job that must come back by itself."""
    age = now - (state.down_since or min(state.changed or now, now))
    spread = max(2, waiting / _RETURNS_A_SECOND)
    # With no gate it calls the upstream each time, so each wait doubles.
    wait = max(spread, min(age / 20, 300) if has_gate else age) * (0.8 + 0.4 * chance)
    if now < state.limited_until:
        after_the_pause = state.limited_until - now + spread * chance
        wait = min(wait, after_the_pause) if has_gate else after_the_pause
    return min(wait, LONGEST_HOLD)


def after_sparing(age: float, chance: float) -> float:
    """For a job that is out of attempts, with nothing to show that the fault is its own."""
    return min(2 + age / 3, LONGEST_HOLD) * (1 - 0.2 * chance)
