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
from .._error.failure import QUIET, Failure
from .._error.wrapper import unwrap
from . import alarm, preview
from .scope import Scope, outward
from .settings import settings

MAX_EVENTS = 200
MAX_SECONDS = 60


class Deferred(NamedTuple):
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
            preview.label_for(self.event, [self.failure])
        elif self.event is not None:
            preview.label(self.event, is_hidden=False)
        self.send()


#: A successful call looks no further unless there is something here.
waiting: dict[Scope, list[Deferred]] = {}
_lock = threading.RLock()


def add(scope: Scope, event: Deferred) -> bool:
    """Return whether it now waits. If too many do, it should go out at once."""
    with _lock:
        if sum(map(len, waiting.values())) >= MAX_EVENTS:
            return False
        events = waiting.setdefault(scope, [])
        if not (event.is_unique and any(e.is_unique and e.error is event.error for e in events)):
            events.append(event._replace(due=event.due or time.time() + MAX_SECONDS))
    alarm.start()
    return True


def cover(scope: Scope, failure: Failure) -> None:
    """Drop the events about this failure, which ends the scope."""
    causes = {id(unwrap(link)) for link in chain(failure.error, explicit_cause)}
    for event in _take(scope, lambda event: id(event.error) in causes and not event.send_as_ok):
        failure.was_captured = True
        if settings.preview:  # it goes out once the failure is decided
            add(scope, event._replace(failure=failure))


def finish(
    scope: Scope,
    raised: BaseException | None = None,
    failure: Failure | None = None,
    will_rerun: bool = False,
) -> None:
    """The scope has ended. An event about what led to `raised` may wait on for the job's end."""
    if scope not in waiting:
        return
    links = chain(raised, lambda link: link.__cause__ or link.__context__)
    related = {id(unwrap(link)) for link in links}
    for event in _take(scope, lambda event: True):
        with log_and_suppress("sending an event that waited"):
            if id(event.error) not in related:
                event.let_go()
            elif event.send_as_ok and failure and failure.state in QUIET:
                event.send_as_ok()
            elif event.send_as_ok or not will_rerun:
                outer = None if scope.is_run else listener(scope.outer, event.error, or_run=True)
                if not (outer and add(outer, event)):
                    event.let_go()
            elif event.failure is not None:
                event.let_go()
            elif preview.label(event.event, is_hidden=True):
                event.send()


def listener(scope: Scope | None, error: BaseException, or_run: bool = False) -> Scope | None:
    """The innermost call that lists the error."""
    return next((s for s in outward(scope) if (or_run and s.is_run) or s.lists(error)), None)


def _take(scope: Scope, test: Callable[[Deferred], bool]) -> list[Deferred]:
    with _lock:
        events = waiting.pop(scope, [])
        if left := [event for event in events if not test(event)]:
            waiting[scope] = left
    return [event for event in events if test(event)]


def _send_due(now: float) -> None:
    for scope in list(waiting):
        for event in _take(scope, lambda event: event.due <= now):
            event.let_go()


def reset() -> None:
    global _lock
    _lock = threading.RLock()
    waiting.clear()


alarm.register(_send_due, waiting.__len__)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=reset)
