"""A call's part in an outage: whether it may run, what it found, and how long it then waits."""

import random
import time
from typing import NamedTuple

from .._base.log import log
from .._base.text import one_line
from .._classify.origin import origin_of
from .._classify.root_cause import retry_after
from .._core.failure import Failure
from .._core.rules import RetryOn
from .._core.waits import MAX_WAIT
from .._settings import settings
from . import alerts, waits
from .circuit import CircuitState
from .history import Fault, Success
from .shared import FRESH, circuits
from .upstream import Upstream
from .waking import TRIED


class UpstreamCall(NamedTuple):
    upstream: Upstream
    name: str
    #: The name of the decorated function that makes it.
    function: str

    def is_held(self, now: float) -> bool:
        return circuits[self.name].read(now).holds(now, self.function, self.upstream.hold_for)

    def admits(self) -> bool:
        """Whether a job may run now, if only as a probe."""
        self._introduce(now := time.time())
        if not self.is_held(now):
            return True
        return circuits[self.name].change(now, lambda state: state.admitted(now)) is not None

    def _introduce(self, now: float) -> None:
        """Once, so that the ledger lists it. Names from a function are too many for that."""
        circuit = circuits[self.name]
        if not circuit.read(now).is_used and (self.upstream.is_fixed or circuit.is_in_ledger):
            circuit.change(now, lambda state: state._replace(is_used=True))

    def has_ended(self, id: str | None) -> None:
        """The job's run is over, and it was not postponed."""
        circuits[self.name].stop_counting(str(id), time.time())

    def succeeded(self, id: str | None) -> None:
        circuit, now = circuits[self.name], time.time()
        self._introduce(now)
        circuit.last_success, state = now, circuit.read(now)
        circuit.successes.append(Success(now, self.function, id))
        is_news = state.is_down_for(self.function) or (state.history and state.history.find(id))
        if not is_news and 0 <= now - circuit.successes_recorded_at < FRESH:
            return
        if is_news:
            circuit.count_as_done(str(id), now)
        successes = circuit.take_successes(now)
        before = circuit.change(
            now, lambda state: state.succeeded(successes).with_waiting(now, circuit.waiting)
        )
        if before and before.down_since and not circuit.state.down_since:
            alerts.tell_of_recovery(self.name, self.function, circuit.state)

    def failed(self, failure: Failure, id: str) -> bool:
        """Return whether the upstream is to blame, so that the job should spend no attempt."""
        circuit, now = circuits[self.name], time.time()
        origin, successes = origin_of(failure.error), circuit.take_successes(now)
        cause = str(origin)
        is_limit, is_repeat = origin.status == 429, self._count_failures(id, by=1) > 1
        fault = Fault(self.function, id, cause, _retry_after(failure), is_limit, is_repeat)

        def step(state: CircuitState) -> CircuitState:
            state = state.succeeded(successes)
            has_healed = not state.history or state.history.last_success() > state.last_alert
            if has_healed and not (state.down_since or circuit.waiting):
                state = state._replace(last_alert=0)
            return state.failed(now, fault, circuit.last_success)

        before = circuit.change(now, step)
        if before and not before.down_since and circuit.state.down_since:
            log.warning("%s is down, so its jobs wait: %s", *map(one_line, (self.name, cause)))
        self._alert_if_down_for_long(failure, now)
        return self.is_held(now)

    def _count_failures(self, id: str, by: int) -> int:
        """Apart from the history, which has room for few jobs and starts afresh."""
        return settings.ledger.bump({f"failed {id} {self.name}": waits.LONGEST_HOLD}, by)[0]

    def postpone(
        self, failure: Failure, has_gate: bool, can_wake: bool
    ) -> tuple[float, str | None]:
        """Count the job as waiting. Return for how long, and its list if it is to be woken."""
        circuit, now, id = circuits[self.name], time.time(), str(failure.id)
        state, own_wait = circuit.read(now), _retry_after(failure)
        if now < state.limited_until:  # so no probe will fail, and send the alert
            self._alert_if_down_for_long(failure, now)
        # A waker knows only of the pause that all share, and would cut a longer one short.
        if can_wake and (not own_wait or now + own_wait <= state.limited_until + 1):
            wait = waits.until_woken(state, now, circuit.waiting, self.upstream)
            if circuit.count_as_waiting(id, now + wait):
                return wait, (TRIED if self._count_failures(id, by=0) else "") + self.name
        wait = waits.until_asking(state, now, circuit.waiting, has_gate, random.random())
        circuit.count_as_waiting(id, now + (wait := max(wait, own_wait)))
        return wait, None

    def spare(self, failure: Failure) -> float | None:
        """For a job that is out of attempts. Return its wait, or `None` if it should die."""
        circuit, now, id = circuits[self.name], time.time(), str(failure.id)
        state, upstream = circuit.read(now), self.upstream
        is_past_hold_for = state.is_down_for(self.function) and not self.is_held(now)
        # A process that lives for one job, with no ledger, would spare that job for ever.
        remembers = circuit.is_in_ledger or sum(each.failures for each in state.history) > 1
        if is_past_hold_for or not remembers or not upstream.hold_for:
            return None
        age = max(now - self._failing_since(id, state, now), 0)
        failures = self._count_failures(id, by=0)
        if age > upstream.hold_for or state.history.blames(self.function, id, failures):
            circuit.count_as_done(id, now)
            circuit.change(now, lambda state: state.without(id))
            return None
        wait = max(waits.after_sparing(age, random.random()), _own_wait(failure))
        circuit.count_as_waiting(id, now + wait)
        if upstream.alert_after is not None and age >= upstream.alert_after:
            alerts.send(*self, failure, since=now - age)
        return wait

    def _failing_since(self, id: str, state: CircuitState, now: float) -> int:
        """The history may lose it, so from the first time that it is spared the ledger has it."""
        own = state.history.find(id)
        if since := self._bump_since(id, 0):
            return since
        since = round(own.first if own else now)
        if self._bump_since(id, since) == since:
            return since
        return self._bump_since(id, -since)  # another copy of the job got there first

    def start_afresh(self, id: str) -> None:
        """On a job's first attempt, since an earlier job may have had its id."""
        if since := self._bump_since(id, 0):
            self._bump_since(id, -since)

    def _bump_since(self, id: str, by: int) -> int:
        window = {f"spared {id} {self.name}": 2 * (self.upstream.hold_for + MAX_WAIT)}
        return settings.ledger.bump(window, by)[0]

    def _alert_if_down_for_long(self, failure: Failure, now: float) -> None:
        state, alert_after = circuits[self.name].state, self.upstream.alert_after
        is_long = alert_after is not None and now >= state.down_since + alert_after
        if is_long and state.is_down_for(self.function):
            alerts.send(*self, failure, since=state.down_since)

    def answers_for_expiry(self, failure: Failure) -> bool:
        """Whether the outage's alert stands for this job, which expired. If so, it goes now."""
        now = time.time()
        state = circuits[self.name].read(now)
        if self.upstream.alert_after is None or now < state.held_until:
            return False
        if state.is_down_for(self.function):
            return alerts.send(*self, failure, since=state.down_since)
        own = state.history.find(failure.id)
        if own is None or state.history.successes_since(own.first):
            return False
        return alerts.send(*self, failure, since=own.first)


def _own_wait(failure: Failure) -> float:
    if isinstance(rule := failure.rule, RetryOn):
        return rule.backoff.after(failure.attempt, failure.error)
    return _retry_after(failure)


def _retry_after(failure: Failure) -> float:
    return min(retry_after(failure.error), MAX_WAIT)
