"""Reports a retry in process that its process does not live to finish."""

import math
import os
import signal
import threading
from contextvars import Context, copy_context

from .._core import outcomes
from .._core.failure import Failure
from .._sentry import alarm, sdk
from .._sentry.reports import Report

#: For each loop, its last failure, and Sentry's scopes as they were.
_waiting: dict[object, tuple[Failure, Context]] = {}


def hold(loop: object, failure: Failure) -> None:
    if failure.run is None and sdk.client():  # a job's runner answers for its helpers
        _waiting[loop] = failure, copy_context()
        alarm.start()


def release(loop: object) -> None:
    _waiting.pop(loop, None)


def _report_due(now: float) -> None:
    # A handler of the application's may well let the retries finish.
    is_fatal = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if now == math.inf and (is_fatal or not threading.main_thread().is_alive()):
        while _waiting:
            _, (failure, context) = _waiting.popitem()
            report = Report("unresolved", "was being retried when its process ended")
            context.run(outcomes.end, failure, report)


alarm.register(_report_due, _waiting.__len__)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_waiting.clear)
