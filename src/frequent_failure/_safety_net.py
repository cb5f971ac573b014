"""With no known runner, the caller's word that it retries is all we have. This checks it.

A `Watch` follows one function. It reports a run of failures, and holds each failure whose event
was dropped until a call with the same arguments makes it good. The other two parts of the net,
unhandled failures and tenacity giving up, show only in the event, so they are in `_hook`.
"""

import atexit
import os
import threading
import time
from collections.abc import Hashable, Mapping
from inspect import Signature
from typing import Any
from weakref import WeakSet

from . import _outcomes, _sdk
from ._failure import Failure
from ._log import Shield
from ._records import HOUR

MAX_HELD = 1000
# A failure keeps its frames alive, so only a few are kept whole.
_MAX_SAMPLES = 8


class _Process:
    """What the watches of this process share. A forked child starts afresh."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.busy: WeakSet[Watch] = WeakSet()
        self.holding: dict[Watch, None] = {}
        self.used = self.exit_is_hooked = False


_process = _Process()


class Watch:
    __slots__ = (
        *("__weakref__", "busy", "in_run", "_signature"),
        *("_streak", "_failing_since"),
        *("_held", "_samples", "_last", "_overflow", "_due"),
    )

    def __init__(self, signature: Signature | None, in_run: bool = False) -> None:
        self._signature = signature
        #: It follows the function through a run of a job, and is closed when that ends.
        self.in_run = in_run
        self.clear()

    def clear(self) -> None:
        #: Whether a success has anything to put right. It is all that the fast path reads.
        self.busy = False
        self._streak = 0
        self._failing_since = 0.0
        self._held: dict[Hashable, float] = {}
        self._samples: dict[Hashable, Failure] = {}
        self._last: Failure | None = None
        self._overflow = 0
        self._due = 0.0

    def failed(self, failure: Failure, left_to_caller: bool) -> None:
        """A failure that is `left_to_caller`, whose rule or runner will count it, is only timed:
        that caller may be a loop which catches it for days."""
        now, limit = time.time(), failure.rule.report_after
        with _process.lock:
            self._wake()
            self._streak += not left_to_caller
            self._failing_since = self._failing_since or now
            failure.attempt = max(failure.attempt, self._streak)
            why = None
            if now - self._failing_since >= HOUR:
                why = "has failed every call for an hour"
            elif self._streak == limit and not left_to_caller:
                why = f"has failed {limit} calls in a row"
            if why:
                self._failing_since = now
        if why:
            _outcomes.report(failure, "still_failing", why)
        elif not left_to_caller:
            _outcomes.note(failure, "hidden")
        self._report_overdue()

    def succeeded(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        self._streak, self._failing_since = 0, 0.0
        self._forget(args, kwargs)
        self._report_overdue()

    def hold(self, failure: Failure) -> None:
        key, now = self._key(failure.args, failure.kwargs), time.time()
        if failure.watch is not self:  # from another process, where any later call would be too
            key = failure.serial
        with _process.lock:
            self._wake()
            if self._last is None:
                self._due = now + HOUR
            self._last = failure
            if key in self._held or len(self._held) < MAX_HELD:
                self._held.setdefault(key, now)
                if key in self._samples or len(self._samples) < _MAX_SAMPLES:
                    self._samples[key] = failure
            else:
                self._overflow += 1
            if self.in_run:
                return
            _process.holding[self] = None
            crowded = next(iter(_process.holding)) if len(_process.holding) > MAX_HELD else None
            if not _process.exit_is_hooked:
                _process.exit_is_hooked = True
                _hook_exit()
        if crowded is not None:  # functions are being made and decorated without end
            _sdk.outside_the_hook(crowded.close)

    def release(self, failure: Failure) -> None:
        """This call is now reported, or somebody else answers for it."""
        self._forget(failure.args, failure.kwargs)

    def close(self, flush: bool = False) -> None:
        if self._report(before=float("inf")) and flush:
            _sdk.flush()

    def _key(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Hashable:
        from ._arguments import key_of  # pickle and hashlib would slow every import

        return key_of(self._signature, args, kwargs)

    def _wake(self) -> None:
        if not self.busy:
            self.busy = _process.used = True
            _process.busy.add(self)

    def _forget(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        key = self._key(args, kwargs) if self._held else None
        if not self.busy:
            return
        with _process.lock:
            self._held.pop(key, None)
            self._samples.pop(key, None)
            self._rest_if_idle()

    def _rest_if_idle(self) -> None:
        if not (self._held or self._overflow):
            self._last = None
            _process.holding.pop(self, None)
            self.busy = self._failing_since > 0

    def _report_overdue(self) -> None:
        now = time.time()
        if self._last is not None and now >= self._due:
            self._report(before=now - HOUR)

    def _report(self, before: float) -> bool:
        with _process.lock:
            keys = [key for key, since in self._held.items() if since <= before]
            count = len(keys) + self._overflow
            samples = [self._samples.pop(key) for key in keys if key in self._samples]
            sample = samples[0] if samples else self._last
            for key in keys:
                del self._held[key]
            self._overflow = 0
            self._due = (time.time() if count else min(self._held.values(), default=0)) + HOUR
            self._rest_if_idle()
        if sample is None or not count:
            return False
        calls = "1 call" if count == 1 else f"{count} calls"
        if sample.spent:
            _outcomes.report(sample, "gave_up", f"gave up on {calls}", count=count)
        else:
            why = f"failed on {calls} that no later call made good"
            _outcomes.report(sample, "unresolved", why, count=count)
        return True


def report_unresolved() -> None:
    for watch in list(_process.holding):
        with Shield("reporting held failures"):
            watch.close()
    _sdk.flush()


def _hook_exit() -> None:
    # Registered after Sentry's own exit hook, so it runs while the client is still open.
    atexit.register(report_unresolved)
    _sdk.when_a_child_exits(report_unresolved)
    _sdk.start_transport()


def reset() -> None:
    global _process
    if not _process.used:  # RQ forks for every job, and pays for each page that is touched
        return
    watches, _process = list(_process.busy), _Process()
    for watch in watches:
        watch.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=reset)
