"""Keeps a hidden attempt, or a discard, from failing the job's cron check-in."""

import sys
from collections.abc import Callable

from .._core.failure import QUIET
from .._core.marks import failure_of
from .._core.scope import current
from .._core.supervision import ended_quietly
from .._core.wrapper import unwrap
from .._settings import settings
from . import waiting


def take_over(send: Callable[[], object], send_as_ok: Callable[[], object]) -> bool:
    """Return whether we have sent this failed check-in, or will."""
    if settings.preview:
        return False
    error, scope = sys.exc_info()[1], current.get()
    failure = None if error is None else failure_of(error)
    if failure.state in QUIET if failure else error is None and not scope and ended_quietly.get():
        ended_quietly.set(False)
        send_as_ok()
        return True
    if error is None or (scope := waiting.scope_for(scope, error, bool(failure))) is None:
        return False
    return waiting.add(scope, waiting.WaitingEvent(unwrap(error), send, send_as_ok))
