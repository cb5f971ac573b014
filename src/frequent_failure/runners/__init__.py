"""An adapter for each job runner, and the toolkit that any adapter is built from.

The adapters here reach the core through nothing else. See `docs/reference/adapters.md`.
"""

from .._base.log import mark_as_echo
from .._classify.runners import (
    mark_installed,
    register_control_flow,
    register_runner,
    register_time_limit,
)
from .._core.defaults import Defaults
from .._core.run import Run
from .._core.supervision import Supervision, supervise
from .._core.waits import Backoff
from .._settings import offer_redis
from .._upstreams.gate import UpstreamDownError
from .._upstreams.waking import Waker
from ._reports import KilledRuns, Mover, forget_held, report_expired, report_killed
from ._sorted_set import SortedSetWaker
from ._unknown import UnknownJobs

__all__ = [
    "Backoff",
    "Defaults",
    "KilledRuns",
    "Mover",
    "Run",
    "SortedSetWaker",
    "Supervision",
    "UnknownJobs",
    "UpstreamDownError",
    "Waker",
    "forget_held",
    "mark_as_echo",
    "mark_installed",
    "offer_redis",
    "register_control_flow",
    "register_runner",
    "register_time_limit",
    "report_expired",
    "report_killed",
    "supervise",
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
    ("rq", "django_rq.management.commands.rqworker", ""),
    ("rq", "django_rq.management.commands.rqworker-pool", ""),
    ("taskiq", "taskiq.cli.worker.run", "broker"),
):
    _line = f"from {__name__}.{_package} import install; install({_argument})"
    register_runner(_package, worker=_worker, set_up=_line)
