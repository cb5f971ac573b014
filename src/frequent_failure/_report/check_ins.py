"""Keeps a hidden attempt, or a discard, from failing the job's cron check-in."""

import sys
from collections.abc import Callable
from contextvars import ContextVar

from .._error.failure import QUIET
from .._error.marks import failure_of
from .._error.wrapper import unwrap
from .._sentry import sdk
from . import deferred
from .scope import current
from .settings import settings

#: Set as a short-lived run ends, for an integration that checks in after it has the error.
run_was_quiet: ContextVar[bool] = ContextVar("frequent_failure.quiet", default=False)


def watch() -> None:
    sdk.intercept_failed_check_ins(_takes)


def _takes(send: Callable[[], object], send_as_ok: Callable[[], object]) -> bool:
    """Return whether we have sent this failed check-in, or will."""
    if settings.preview:
        return False
    error, scope = sys.exc_info()[1], current.get()
    failure = None if error is None else failure_of(error)
    if failure.state in QUIET if failure else error is None and not scope and run_was_quiet.get():
        run_was_quiet.set(False)
        send_as_ok()
        return True
    if error is None or (scope := deferred.listener(scope, error, bool(failure))) is None:
        return False
    return deferred.add(scope, deferred.Deferred(unwrap(error), send, send_as_ok))
