"""With no known runner, the caller's word that it retries is all we have. This checks it.

It reports a function that keeps failing, and holds each failure whose event was dropped until a
call with the same arguments succeeds. A helper is followed in the same way until its job ends.
"""

import os
import threading
import time
from collections.abc import Hashable
from contextvars import Context, copy_context
from typing import NamedTuple

from .._base.chains import chain, printed_cause
from .._base.log import log_and_suppress
from .._base.text import counted
from .._core import outcomes
from .._core.call import Call
from .._core.failure import UNDECIDED, Failure, State
from .._core.function import DecoratedFunction
from .._core.marks import failure_of
from .._core.scope import Ending, Follower, Scope
from .._core.supervision import Supervision
from .._ledger.ledger import HOUR
from .._sentry import alarm
from .._sentry.reports import Report
from .arguments import key_of

MAX_HELD = 1000
#: Seconds. With the alarm's tick and the time to send, a report is out within ten minutes.
HOLD_FOR = 590
# A failure keeps its frames alive, so only a few are kept whole.
_MAX_SAMPLES = 3


type Function = DecoratedFunction | str


class Sample(NamedTuple):
    failure: Failure
    #: Sentry's scopes as they were, for a report that is sent from elsewhere.
    context: Context


class UnresolvedFailures:
    """Of one function: in one run of a job, or outside any."""

    def __init__(self) -> None:
        self.streak = 0
        self.failing_since = 0.0
        #: The arguments of each call that is held, and since when.
        self.held: dict[Hashable, float] = {}
        self.samples: dict[Hashable, Sample] = {}
        self.last: Sample | None = None
        self.overflow = 0

    def add(self, key: Hashable, failure: Failure) -> None:
        self.last = Sample(failure, copy_context())
        if key not in self.held and len(self.held) >= MAX_HELD:
            self.overflow += 1
            return
        self.held.setdefault(key, time.time())
        if key in self.samples or len(self.samples) < _MAX_SAMPLES:
            self.samples[key] = self.last

    def remove(self, key: Hashable) -> None:
        self.held.pop(key, None)
        self.samples.pop(key, None)

    def take(self, before: float) -> tuple[Sample | None, int]:
        """Remove what has been held since `before`. Return a sample of that, and the count."""
        if next(iter(self.held.values()), 0) > before:
            return None, 0
        keys = [key for key, since in self.held.items() if since <= before]
        sample = next((self.samples[key] for key in keys if key in self.samples), self.last)
        count, self.overflow = len(keys) + self.overflow, 0
        for key in keys:
            self.remove(key)
        return sample, count


#: By function, and then by run. A failure from another process has only its job's name.
unresolved: dict[Function, dict[Scope | None, UnresolvedFailures]] = {}
_lock = threading.RLock()


class SafetyNet(Follower):
    needs_will_rerun = True

    def failed(self, scope: Scope, failure: Failure, helpers: list[Failure]) -> None:
        for helper in helpers:
            release(helper)

    def ended(self, scope: Scope, ending: Ending) -> None:
        failure = ending.failure
        if isinstance(scope, Supervision):
            _run_ended(scope, ending)
        elif failure and failure.was_captured and failure.state in UNDECIDED:
            hold(failure)
        elif isinstance(scope, Call) and (
            ending.raised is None or (failure and failure.state is State.DISCARDED)
        ):
            _succeeded(scope, ending)


def left_to_caller(failure: Failure, has_caller: bool) -> None:
    """A failure that `has_caller`, whose rule or runner will count it, is only timed: that caller
    may be a loop which catches it for days."""
    now, limit, warning = time.time(), failure.rule.report_after, None
    with _lock:
        entry = _entry_for(failure)
        entry.streak += not has_caller
        entry.failing_since = entry.failing_since or now
        failure.attempt = max(failure.attempt, entry.streak)
        if now - entry.failing_since >= HOUR:
            warning = "has failed every call for an hour"
        elif entry.streak == limit and not has_caller:
            warning = f"has failed {limit} calls in a row"
        if warning:
            entry.failing_since = now
    if warning or not has_caller:
        outcomes.leave_to_caller(failure, warning)
    if failure.state is State.REPORTED_EARLY:
        release(failure)
    _report(*_place(failure), before=now - HOLD_FOR)
    _make_room()


def _succeeded(call: Call, ending: Ending) -> None:
    function = call.function
    for where in {None, call.supervision}:
        if entry := unresolved.get(function, {}).get(where):
            key = key_of(function.signature, ending.args, ending.kwargs) if entry.held else None
            with _lock:
                entry.streak, entry.failing_since = 0, 0.0
                entry.remove(key)
            _report(function, where, before=time.time() - HOLD_FOR)


def hold(failure: Failure) -> None:
    key, failure.follower = _key_of(failure), SafetyNet
    with _lock:
        _entry_for(failure).add(key, failure)
    alarm.start()
    _make_room()


def _make_room() -> None:
    """Functions may be made and decorated without end."""
    with _lock:
        if len(unresolved) <= MAX_HELD:
            return
        runs = list(unresolved[oldest := next(iter(unresolved))])
    for run in runs:
        _close(oldest, run)


def release(failure: Failure) -> None:
    """This call is now reported, or somebody else answers for it."""
    function, run = _place(failure)
    if (entry := unresolved.get(function, {}).get(run)) and entry.held:
        key = _key_of(failure)
        with _lock:
            entry.remove(key)


def _run_ended(run: Supervision, ending: Ending) -> None:
    """Report what its helpers left unresolved, unless the job will run again."""
    raised = ending.raised
    if raised is not None and not (ending.failure or ending.is_signal or run.run.expects(raised)):
        for link in chain(raised, printed_cause):  # a bug's own event shows what led to it
            if (helper := failure_of(link, run.since)) and not helper.was_captured:
                release(helper)
    for function in [function for function, runs in list(unresolved.items()) if run in runs]:
        _close(function, run, send=not ending.will_rerun)


def _report_due(now: float) -> None:
    for function, run in _holding():
        _report(function, run, before=now - HOLD_FOR)


def _holding() -> list[tuple[Function, Scope | None]]:
    with _lock:
        return [(f, run) for f, runs in unresolved.items() for run in runs if runs[run].last]


def _place(failure: Failure) -> tuple[Function, Scope | None]:
    run = failure.supervision
    return failure.function or failure.job, None if run is None or run.is_over else run


def _entry_for(failure: Failure) -> UnresolvedFailures:
    function, run = _place(failure)
    runs = unresolved.setdefault(function, {})
    if not isinstance(function, str):
        function.follower = SafetyNet
    if run is not None:
        run.followed_by(SafetyNet)
    return runs.get(run) or runs.setdefault(run, UnresolvedFailures())


def _key_of(failure: Failure) -> Hashable:
    if failure.function is None:  # from another process, where any later call would be too
        return failure.serial
    return key_of(failure.function.signature, failure.args, failure.kwargs)


def _close(function: Function, run: Scope | None, send: bool = True) -> None:
    if entry := unresolved.get(function, {}).get(run):
        entry.failing_since = 0.0
    _report(function, run, float("inf"), send)


def _report(function: Function, run: Scope | None, before: float, send: bool = True) -> None:
    with _lock:
        runs = unresolved.get(function, {})
        if (entry := runs.get(run)) is None:
            return
        sample, count = entry.take(before)
        if not entry.held:
            entry.last = None
            if not entry.failing_since:
                del runs[run]
        if not runs:
            _forget(function)
    if sample is None or not (count and send):
        return
    calls = counted(count, "call")
    report = Report("unresolved", f"failed on {calls} that never succeeded on a retry", count)
    if sample.failure.state is State.EXHAUSTED:
        report = Report("gave_up", f"gave up on {calls}", count)
    with log_and_suppress("reporting held failures"):
        sample.context.run(outcomes.end, sample.failure, report)


def _forget(function: Function) -> None:
    del unresolved[function]
    if not isinstance(function, str):
        function.follower = None  # so that its successful calls cost nothing again


def reset() -> None:
    global _lock
    _lock = threading.RLock()
    for function in list(unresolved):
        _forget(function)


alarm.register(_report_due, _holding)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=reset)
