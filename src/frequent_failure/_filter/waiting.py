"""Events about a listed error, made before its call has ended. They wait for the call's outcome.

If the error ends the call, our decision covers them. Otherwise they go out as they would have.
"""

import os
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from .._base.chains import chain, explicit_cause
from .._base.log import log_and_suppress
from .._core import outcomes
from .._core.failure import QUIET, Failure
from .._core.scope import Ending, Follower, Scope, outward
from .._core.wrapper import unwrap
from .._safety_net.unresolved import SafetyNet
from .._sentry import alarm
from .._settings import settings
from .labels import label, label_for

MAX_EVENTS = 200
MAX_SECONDS = 60


class WaitingEvent(NamedTuple):
    error: BaseException
    send: Callable[[], object]
    #: For a failed cron check-in, which cannot be dropped: sends it as a success.
    send_as_ok: Callable[[], object] | None = None
    #: It has the exception attached, and so the SDK would send only one such event.
    is_unique: bool = False
    due: float = 0
    #: For a preview: the event to label, and the failure whose decision covers it.
    event: Any = None
    failure: Failure | None = None

    def let_go(self) -> None:
        if self.failure is not None:
            label_for(self.event, [self.failure])
        elif self.event is not None:
            label(self.event, is_hidden=False)
        self.send()


_waiting: dict[Scope, list[WaitingEvent]] = {}
_lock = threading.RLock()


def add(scope: Scope, event: WaitingEvent) -> bool:
    """Return whether it now waits. If too many do, it should go out at once."""
    with _lock:
        if sum(map(len, _waiting.values())) >= MAX_EVENTS:
            return False
        events = _waiting.setdefault(scope, [])
        if not (event.is_unique and any(e.is_unique and e.error is event.error for e in events)):
            events.append(event._replace(due=event.due or time.time() + MAX_SECONDS))
        scope.followed_by(_Waiting)
    alarm.start()
    return True


def scope_for(scope: Scope | None, error: BaseException, or_run: bool = False) -> Scope | None:
    """The innermost that has a rule for the error."""
    return next((s for s in outward(scope) if (or_run and s.is_run) or s.has_rule_for(error)), None)


class _Waiting(Follower):
    is_last = True  # so that a preview knows which of its events stand for a report

    def failed(self, scope: Scope, failure: Failure, helpers: list[Failure]) -> None:
        """Drop the events about this failure."""
        causes = {id(unwrap(link)) for link in chain(failure.error, explicit_cause)}
        for event in _take(scope, lambda event: id(event.error) in causes and not event.send_as_ok):
            outcomes.note_a_capture(failure)
            scope.followed_by(SafetyNet)
            if settings.preview:  # it goes out once the failure is decided
                add(scope, event._replace(failure=failure))

    def ended(self, scope: Scope, ending: Ending) -> None:
        links = chain(ending.raised, lambda link: link.__cause__ or link.__context__)
        related = {id(unwrap(link)) for link in links}
        for event in _take(scope, lambda event: True):
            with log_and_suppress("sending an event that waited"):
                if id(event.error) in related:
                    _pass_on(event, scope, ending)
                else:
                    event.let_go()


def _pass_on(event: WaitingEvent, scope: Scope, ending: Ending) -> None:
    """Its error led to what ended the scope, so it may wait on for the job's end."""
    if event.send_as_ok and ending.failure and ending.failure.state in QUIET:
        event.send_as_ok()
    elif event.send_as_ok or not (ending.is_signal and ending.will_rerun):
        outer = None if scope.is_run else scope_for(scope.outer, event.error, or_run=True)
        if not (outer and add(outer, event)):
            event.let_go()
    elif event.failure is not None:
        event.let_go()
    elif label(event.event, is_hidden=True):
        event.send()


def _take(scope: Scope, test: Callable[[WaitingEvent], bool]) -> list[WaitingEvent]:
    with _lock:
        events = _waiting.pop(scope, [])
        if left := [event for event in events if not test(event)]:
            _waiting[scope] = left
    return [event for event in events if test(event)]


def _send_due(now: float) -> None:
    for scope in list(_waiting):
        for event in _take(scope, lambda event: event.due <= now):
            event.let_go()


def reset() -> None:
    global _lock
    _lock = threading.RLock()
    _waiting.clear()


alarm.register(_send_due, _waiting.__len__)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=reset)
