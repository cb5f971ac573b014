"""Reports a failure whose process ends while it waits for its next try."""

import math
import os
import signal
import threading
from contextvars import Context, copy_context

from .._core import outcomes
from .._core.failure import Failure
from .._core.rules import RetryOn
from .._sentry import alarm, sdk
from .._sentry.reports import Report

#: For each loop, its last failure, and Sentry's scopes as they were.
_waiting: dict[object, tuple[Failure, Context]] = {}


def hold(loop: object, failure: Failure) -> None:
    is_news = isinstance(failure.rule, RetryOn) and failure.rule.then == "report"
    if is_news and failure.supervision is None and sdk.client():  # a runner answers for a helper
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
            report = Report("unresolved", "was waiting to be retried when its process ended")
            context.run(outcomes.end, failure, report)


alarm.register(_report_due, _waiting.__len__)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_waiting.clear)
