"""One run of an RQ job."""

from typing import Any, ClassVar

from rq.timeouts import JobTimeoutException

from .. import Run, UnknownJobs, Waker
from . import _notes
from ._notes import RUNS


class RqRun(Run):
    unknown: UnknownJobs | None = None
    #: By the name of each of the worker's queues.
    wakers: ClassVar[dict[str, Waker]] = {}
    short_lived = True
    discarded = is_listed = is_postponed = is_ended = False
    wait: float | None = None
    queue: str | None = None

    def __init__(self, job: Any, retries: bool) -> None:
        super().__init__(None, name_of(job), job.id, tuple(job.args), job.kwargs)
        self._job, self._retries = job, retries
        self.can_wake = self.can_wake and job.origin in self.wakers
        self.notes = _notes.take(job, getattr(job, "_frequent_failure_has_run", False))

    @property
    def function(self) -> object:
        try:
            # With nothing to schedule a retry, the job's rules act as a helper's do: in process.
            return self._job.func if self._retries else None
        except JobTimeoutException:  # as its module was being imported
            raise
        except Exception:  # a job that this worker lacks
            return None

    def count(self) -> int:
        self.notes[RUNS] = self.notes.get(RUNS, 0) + 1
        return int(self.notes[RUNS])

    def retry(self, error: BaseException, wait: float, queue: str | None) -> Any:
        self._job.retries_left = max(self._job.retries_left or 0, 1)
        self.wait, self.queue, self.is_listed = wait, queue, True
        return error

    def postpone(self, error: BaseException, wait: float) -> Any:
        self.wait, self.is_postponed = wait, True
        return error

    @property
    def can_postpone(self) -> bool:
        return self._retries

    def leave(self, error: BaseException, ask: bool) -> Any:
        if not self.will_rerun(error):
            return None
        self.is_listed = True
        return error

    def has_retries(self, error: BaseException) -> bool:
        return self._retries and self._job.retries_left is not None

    def will_rerun(self, error: BaseException) -> bool:
        return bool(self._retries and self._job.should_retry)

    def why_killed(self, error: BaseException) -> str | None:
        return "it ran past its time limit" if isinstance(error, JobTimeoutException) else None

    def integration_for(self, error: BaseException) -> str | None:
        return "rq" if self._retries and not self.will_rerun(error) else None

    def stop(self, error: BaseException) -> None:
        self.is_listed = True
        if self._job.retries_left:
            self._job.retries_left = 0
            self._job.connection.hset(self._job.key, "retries_left", 0)

    def discard(self, error: BaseException) -> Any:
        self.discarded = True
        return error  # a job that returned would release its dependents


def name_of(job: Any) -> str:
    if job.instance is None:
        return str(job.func_name)
    owner = job.instance if isinstance(job.instance, type) else type(job.instance)
    return f"{owner.__module__}.{owner.__qualname__}.{job.func_name}"
