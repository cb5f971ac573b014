"""One run of a Huey task."""

import threading
from typing import Any

from huey import exceptions
from huey.api import Huey, Task
from huey.exceptions import CancelExecution, RetryTask

from ... import FrequentFailureError
from ..._base.text import discard_reason
from .. import Run
from . import _counts
from ._counts import RUNS, WAITS

# Huey 2 has neither.
_Absent = type("Absent", (Exception,), {})
RateLimitExceeded: Any = getattr(exceptions, "RateLimitExceeded", _Absent)
TaskTimeout: Any = getattr(exceptions, "TaskTimeout", _Absent)


class HueyRun(Run):
    goes_on = is_stopped = is_counted = is_interrupted = False
    error_handler = None

    def __init__(self, function: Any, name: str, huey: Huey, task: Task) -> None:
        super().__init__(function, name, task.id, task.args, task.kwargs)
        self._huey, self._task, self.defaults = huey, task, huey._frequent_failure_defaults
        # Its storage hands it out again once its lease runs out.
        self.is_leased = bool(getattr(huey.storage, "task_leases", False) and task.retries)
        self.thread: int | None = threading.get_ident()
        self.can_wake = huey._frequent_failure_waker is not None

    def count(self) -> int:
        self.is_counted = True
        return _counts.add(self._huey.storage, RUNS, self._task)

    def retry(self, error: BaseException, wait: float, queue: str | None) -> Any:
        return self._again(error, wait)

    def postpone(self, error: BaseException, wait: float) -> Any:
        huey, task = self._huey, self._task
        _counts.add(huey.storage, WAITS, task)
        if task.expires_resolved:  # that is reported as it comes due
            life = task.expires_resolved - huey._get_timestamp()
            wait = min(wait, max(life.total_seconds(), 1))
        self.is_counted = True
        self.error_handler, task.on_error = task.on_error, None  # Huey 2 would run it now
        return RetryTask(str(error), delay=wait)

    @property
    def can_postpone(self) -> bool:
        return not self._huey.immediate

    def why_killed(self, error: BaseException) -> str | None:
        if isinstance(error, SystemExit):
            return "it exited its worker"
        return "it ran past its time limit" if isinstance(error, TaskTimeout) else None

    def leave(self, error: BaseException, ask: bool) -> Any:
        if isinstance(error, SystemExit):
            self.short_lived = True
            return None
        if isinstance(error, RateLimitExceeded):  # which has a budget and a wait of its own
            return error if self.will_rerun(error) else None
        if not self._task.retries:
            return None
        return self._again(error, None) if isinstance(error, FrequentFailureError) else error

    def integration_for(self, error: BaseException) -> str:
        return "huey"

    def has_retries(self, error: BaseException) -> bool:
        return bool(self._task.retries or _counts.add(self._huey.storage, RUNS, self._task, 0))

    def will_rerun(self, error: BaseException) -> bool:
        asks = error.retry if isinstance(error, (CancelExecution, RateLimitExceeded)) else None
        if isinstance(error, CancelExecution) and asks is not None:
            return bool(asks)
        return bool(isinstance(error, RetryTask) or asks or self._task.retries)

    def _again(self, error: BaseException, wait: float | None) -> Any:
        task = self._task
        task.retries = max(task.retries - 1, 0)  # `RetryTask` would not spend the budget
        if self._huey.immediate:  # which never reads its schedule
            task.retry_delay, wait = 0, None
        elif wait == 0 and not task.retry_delay:
            wait = None  # straight to the queue
        return RetryTask(str(error), delay=wait)

    def stop(self, error: BaseException) -> None:
        self._task.retries, self.is_stopped = 0, True
        if isinstance(error, RateLimitExceeded):
            error.retry = False

    def discard(self, error: BaseException) -> Any:
        self._task.on_error = None
        signal = CancelExecution(retry=False)  # what else it takes depends on the version
        signal.args = (discard_reason(error),)
        return signal
