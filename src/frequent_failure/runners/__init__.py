"""An adapter for each job runner, and the parts that any adapter is built from.

The adapters here use nothing else. See `docs/adapters.md`.
"""

from .._base.log import log_and_suppress, mark_as_echo
from .._base.text import discard_reason, message_of, traceback_of
from .._classify.runners import (
    mark_installed,
    register_control_flow,
    register_runner,
    register_time_limit,
)
from .._core.defaults import Default, Defaults
from .._core.run import Run
from .._core.supervision import Supervision, supervise
from .._core.waits import Backoff, Duration
from .._settings import offer_redis
from .._upstreams.gate import UpstreamDownError
from .._upstreams.waking import Waker
from ._dropped import KilledRuns, forget_held, report_expired, report_killed
from ._filters import for_filter
from ._later import Mover, WaitingQueue, persistently
from ._sorted_set import SortedSetWaker
from ._unknown import KEEP_UNKNOWN, SINCE, UnknownJobs
from ._versions import require

__all__ = [
    "KEEP_UNKNOWN",
    "SINCE",
    "Backoff",
    "Default",
    "Defaults",
    "Duration",
    "KilledRuns",
    "Mover",
    "Run",
    "SortedSetWaker",
    "Supervision",
    "UnknownJobs",
    "UpstreamDownError",
    "WaitingQueue",
    "Waker",
    "discard_reason",
    "for_filter",
    "forget_held",
    "log_and_suppress",
    "mark_as_echo",
    "mark_installed",
    "message_of",
    "offer_redis",
    "persistently",
    "register_control_flow",
    "register_runner",
    "register_time_limit",
    "report_expired",
    "report_killed",
    "require",
    "supervise",
    "traceback_of",
]

# Here and by name, since these must hold in a process that never imports the adapter.
register_control_flow(
    *("arq.worker.Retry", "arq.worker.RetryJob"),
    *("celery.exceptions.Retry", "celery.exceptions.Ignore", "celery.exceptions.Reject"),
    *("dramatiq.errors.Retry", "dramatiq.middleware.SkipMessage"),
    *("huey.exceptions.RetryTask", "huey.exceptions.CancelExecution"),
    *("taskiq.exceptions.NoResultError", "taskiq.exceptions.TaskRejectedError"),
)
register_control_flow(
    "dramatiq.errors.RateLimitExceeded",
    *("huey.exceptions.RateLimitExceeded", "huey.exceptions.TaskLockedException"),
    listable=True,
)
register_time_limit(
    "billiard.exceptions.SoftTimeLimitExceeded",
    "huey.exceptions.TaskTimeout",
    "rq.timeouts.BaseTimeoutException",
)
for _package, _worker, _argument in (
    ("arq", "arq.cli", "WorkerSettings"),
    ("celery", "celery.apps.worker", "app"),
    ("dramatiq", "dramatiq.cli", "broker"),
    ("huey", "huey.consumer_options", "huey"),
    ("rq", "rq.cli", ""),
    ("taskiq", "taskiq.cli.worker.run", "broker"),
):
    _line = f"from {__name__}.{_package} import install; install({_argument})"
    register_runner(_package, worker=_worker, set_up=_line)
