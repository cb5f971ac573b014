"""The state of an upstream, and how each call changes it.

No single call proves anything. When jobs fail one after another, the upstream is down: their
functions are held, and only probes go through. From there, calls are earned. Each success raises
the `pace`, and a run of failures takes it back to probes. It is up once the backlog is gone.
"""

import json
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from .history import MAX_ENTRIES, Entry, Fault, History, Success

JOBS_IN_A_ROW = 5
ALERT_EVERY = 3600
#: What a success adds to the pace, in calls a second. Jobs are woken twice a second, so that
#: lets two more go.
_QUICKLY = 4
#: What it adds at the ceiling, and what a failure takes away. They balance at one failure in four.
_GENTLY, _BACK_OFF = 0.05, 0.15
#: The strain that is too much, and what a success takes off it. So it builds up once three calls
#: in five fail, however evenly the others are spread among them.
_MAX_STRAIN, _RELIEF = 10, 1.5
#: From this pace, there is no point in counting calls.
_FULL_PACE = 1000
#: A held job comes back well within this many seconds, so nothing waits for an outage this quiet.
_SILENCE = 3600
_OUTLAST_AN_OUTAGE = "cause", "held_until", "held_since", "is_used"


class CircuitState(NamedTuple):
    #: When this last changed. A ledger that is full forgets the oldest.
    changed: float = 0
    history: History = History()
    cause: str = ""
    down_since: float = 0
    #: The functions that are held while it is down. Others get through, and are left alone.
    jobs: tuple[str, ...] = ()
    #: The calls a second that it has earned. At 0 there are only probes.
    pace: float = 0
    #: The pace that it is thought to bear, or 0 if no pace is known to harm it.
    ceiling: float = 0
    #: How far failures have lately outrun successes. While it is up, only new jobs' failures count.
    strain: float = 0
    #: When the next call may go, as a probe or at that pace.
    next_probe: float = 0
    last_alert: float = 0
    #: The end of a `Retry-After` that most jobs got, and of a hold by hand.
    limited_until: float = 0
    held_until: float = 0
    held_since: float = 0
    #: The most jobs that were seen to wait in this outage.
    backlog: int = 0
    #: When the last outage began and ended, and its backlog.
    last_outage: tuple[float, ...] = ()
    #: A job has named it. It may otherwise be a slip in a hold by hand.
    is_used: bool = False

    def dumps(self) -> str:
        """A worker of the release before keeps no history, and drops ours. What both count is
        `failing`, the jobs that have failed in a row, which it expects of any outage."""
        fields, run = self._asdict(), self.history.run_of_failures()
        fields["failing"] = [each.id for each in run] or ["?"] * bool(self.down_since)
        if not self.down_since:
            fields["jobs"] = list(dict.fromkeys(each.function for each in run))
        return json.dumps(fields, separators=(",", ":"))

    @classmethod
    def loads(cls, text: str | None) -> CircuitState:
        fields = json.loads(text or "{}")
        known: Any = {k: tuple(v) if type(v) is list else v for k, v in fields.items()}
        state = cls(**{key: value for key, value in known.items() if key in cls._fields})
        if "history" in fields:
            history = History(map(Entry._make, fields["history"]))
        else:
            function, at = state.jobs[-1] if state.jobs else "", state.changed
            history = History(Entry(function, id, at, at, 1) for id in fields.get("failing", ()))
        return state._replace(history=history, jobs=state.jobs if state.down_since else ())

    def is_down_for(self, function: str) -> bool:
        return bool(self.down_since) and function in self.jobs

    def holds(self, now: float, function: str, hold_for: float) -> bool:
        """Whether this function's jobs need leave to run, and spend no attempt if they fail."""
        if not self.down_since:
            return not self.lets_all_run(now)
        is_held = function in self.jobs and now < self.down_since + hold_for
        return is_held or now < self.held_until

    def lets_all_run(self, now: float) -> bool:
        return not self.down_since and now >= max(self.held_until, self.limited_until)

    def allowance(self, now: float) -> int:
        """How many held jobs may go now. What is not used within a second lapses."""
        if not self.down_since or now < max(self.next_probe, self.limited_until, self.held_until):
            return 0
        return 1 + math.floor(min(now - self.next_probe, 1) * self.pace)

    def admitted(self, now: float) -> CircuitState:
        """A different state if one more may go."""
        if not self.allowance(now):
            return self
        if not self.pace:
            return self._replace(next_probe=now + self.probe_interval(now))
        return self._replace(next_probe=max(self.next_probe, now - 1) + 1 / self.pace)

    def probe_interval(self, now: float) -> float:
        age = now - max(self.down_since, self.history.of(self.jobs).last_success())
        return min(max(age, 1), max(5, min(age / 20, 60)))

    def failed(self, now: float, fault: Fault, last_success: float) -> CircuitState:
        """`last_success` is this process's, since none is recorded while all is well."""
        state = self.without_a_silent_outage(now)
        if not (state.down_since or fault.is_repeat or state.history.find(fault.id)):
            state = state._replace(strain=state.strain + 1)
        state = state._replace(history=state.history.with_fault(now, fault), cause=fault.cause)
        if state.is_down_for(fault.function):
            state = state._slowed(now, fault.is_rate_limit)
        elif newly_held := state._functions_to_hold(now, fault.function, last_success):
            state = state._holding(now, newly_held)
        else:
            return state
        if fault.retry_after and state.history.of(state.jobs).mostly_had_retry_after():
            return state._replace(limited_until=max(state.limited_until, now + fault.retry_after))
        return state

    def without_a_silent_outage(self, now: float) -> CircuitState:
        last = max((each.last for each in self.history.of(self.jobs)), default=now)
        is_over = self.down_since and now > max(last, self.held_until) + _SILENCE
        return self.recovered(last) if is_over else self

    def _functions_to_hold(self, now: float, function: str, last_success: float) -> list[str]:
        own = self.history.of([function])
        if self.down_since and own.last_success() < self.down_since:
            return [function]
        for calls in (self.history, own):
            run = calls.run_of_failures()
            # One that fails only some of its calls has such runs too, but seldom twice as long.
            is_mixed = now - max(calls.last_success(), last_success) < 1
            if len(run) >= JOBS_IN_A_ROW * (2 if is_mixed else 1):
                return [each.function for each in run]
        return [function] if not self.down_since and self.strain >= _MAX_STRAIN else []

    def _holding(self, now: float, functions: list[str]) -> CircuitState:
        state = self if self.down_since else self._replace(down_since=now, next_probe=now + 1)
        return state._replace(jobs=tuple(dict.fromkeys([*state.jobs, *functions]))[-MAX_ENTRIES:])

    def _slowed(self, now: float, is_rate_limit: bool) -> CircuitState:
        if not self.pace:
            return self
        if self.strain + 1 < min(self.pace / 2, _MAX_STRAIN):
            return self._replace(pace=self.pace - _BACK_OFF, strain=self.strain + 1)
        return self._replace(pace=0, ceiling=self._next_ceiling(is_rate_limit), next_probe=now + 1)

    def _next_ceiling(self, is_rate_limit: bool) -> float:
        if self.ceiling:
            # If it fails again well short of the last time, the pace is not what harms it.
            return self.pace / 2 if self.pace > 1.5 * self.ceiling else 0
        # The pace grows so quickly that nearly all of these came within the last second.
        successes = self.pace / _QUICKLY
        # A few odd successes in an outage are no measure of anything.
        return successes / 2 if successes > 3 or is_rate_limit else 0

    def succeeded(self, successes: Iterable[Success]) -> CircuitState:
        state = self
        for success in successes:
            if not state.down_since:
                state = state._replace(strain=max(state.strain - _RELIEF, 0))
            elif state.is_down_for(success.function) and success.at >= state.down_since:
                state = state._quickened(success.at)
            if state.history or state.down_since:
                state = state._replace(history=state.history.with_success(success))
        return state._cleared_if_well()

    def _cleared_if_well(self) -> CircuitState:
        is_well = not (self.down_since or self.history.failing())
        return self._replace(history=History(), strain=0) if is_well else self

    def _quickened(self, now: float) -> CircuitState:
        pace = self.pace + _QUICKLY
        if self.ceiling:
            pace = max(min(pace, self.ceiling), self.pace + _GENTLY)
        if not self.pace:
            return self._replace(pace=pace, strain=0, next_probe=now + 1 / pace)
        return self._replace(pace=pace, strain=max(self.strain - _RELIEF, 0))

    def without(self, id: str) -> CircuitState:
        """The job is dead, and its id may be used again."""
        if self.down_since:
            return self
        return self._replace(history=self.history.without(id))._cleared_if_well()

    def with_waiting(self, now: float, waiting: int) -> CircuitState:
        """After a success, with this many jobs still waiting."""
        if not self.down_since:
            return self if waiting else self._replace(last_alert=0)
        if not self.pace:
            return self
        state = self._replace(backlog=max(self.backlog, waiting + 1))
        is_clear = not waiting or self.history.of(self.jobs).only_repeats_fail(waiting)
        return state.recovered(now) if is_clear or self.pace >= _FULL_PACE else state

    def recovered(self, now: float) -> CircuitState:
        """An outage is no evidence against any job, so the history starts afresh."""
        outage = (self.down_since, now, self.backlog) if self.down_since else self.last_outage
        kept = {name: getattr(self, name) for name in _OUTLAST_AN_OUTAGE}
        return CircuitState(**kept, last_outage=outage)

    def alerted(self, now: float) -> CircuitState:
        """A different state unless an alert went within the hour, or a person holds it."""
        is_due = now >= max(self.last_alert + ALERT_EVERY, self.held_until)
        return self._replace(last_alert=now) if is_due else self
