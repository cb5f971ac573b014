"""RQ: `install()`, in the worker's settings module.

RQ has hooks only on a worker that one builds oneself, so this patches the base classes, as
Sentry does. Subclasses of `Worker`, `Queue` and `Job` stay in force.
"""

import functools
import inspect
import mmap
import sys
from collections.abc import Callable
from typing import Any

import sentry_sdk
from rq import Queue, Worker
from rq.defaults import DEFAULT_FAILURE_TTL
from rq.exceptions import DeserializationError, NoSuchJobError
from rq.scheduler import RQScheduler
from rq.timeouts import JobTimeoutException

from .. import (
    KEEP_UNKNOWN,
    Default,
    Defaults,
    Duration,
    Run,
    UnknownJobs,
    mark_as_echo,
    mark_installed,
    offer_redis,
    report_expired,
    report_killed,
    require,
    supervise,
)
from ._later import has_expired, keep_scheduling, later, put_aside, start_scheduler
from ._unknown import put_back

__all__ = ["install"]

_NEEDS = (
    *("work", "_start_scheduler", "perform_job", "cleanup_execution", "handle_execution_ended"),
    *("handle_exception", "handle_job_failure", "handle_work_horse_killed"),
)
_RUNS = "frequent_failure_runs"
_unknown: UnknownJobs | None = None
# The work horse tells its worker, which must not import jobs to find out.
_runs_a_decorated_job: Any = bytearray(1)


def install(*, default: Default = None, keep_unknown: Duration | None = KEEP_UNKNOWN) -> None:
    """Let the decorators on jobs see and steer RQ's retries, in every worker of this process."""
    global _unknown
    require("rq", "2.3", "3.1", Worker, *_NEEDS)
    mark_installed("rq")
    _RqRun.defaults = Defaults(default)
    first, _unknown = _unknown is None, UnknownJobs(keep_unknown, short_lived=True)
    if first:
        _patch(Worker, "work", _work)
        _patch(Worker, "_start_scheduler", start_scheduler)
        _patch(RQScheduler, "work", keep_scheduling)
        _patch(Worker, "perform_job", _perform_job)
        _patch(Worker, "handle_work_horse_killed", _on_horse_killed)
        _patch(Queue, "run_job", _run_in_place)


def _patch(owner: type, name: str, around: Callable[..., Any]) -> None:
    owner = next(base for base in owner.__mro__ if name in vars(base))
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return around(original, *args, **kwargs)

    setattr(owner, name, method)


def _work(original: Any, *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(original).bind(*args, **kwargs)
    call.arguments["with_scheduler"] = True  # without one a delayed retry never runs
    offer_redis(lambda: args[0].connection.connection_pool)
    global _runs_a_decorated_job
    _runs_a_decorated_job = mmap.mmap(-1, 1)
    return original(*call.args, **call.kwargs)


def _perform_job(original: Any, worker: Any, job: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    _supervise(job, retries=True)
    job._frequent_failure_place = (
        *args,
        *kwargs.values(),
    )  # its queue, and from RQ 3 its execution
    if "handle_exception" not in vars(worker):
        # On the instance, to come before Sentry's patches and a subclass's methods.
        for name, around in _ON_FAILURE.items():
            setattr(worker, name, functools.partial(around, getattr(worker, name), worker))
    try:
        return original(worker, job, *args, **kwargs)
    except Exception as fault:
        if run := getattr(job, "_frequent_failure", None):
            run.retry_was_lost(fault)
        raise
    finally:
        vars(job).pop("_frequent_failure", None)
        _runs_a_decorated_job[0] = False


def _on_horse_killed(
    original: Any, worker: Any, job: Any, pid: Any, status: Any, *rest: Any
) -> Any:
    if _runs_a_decorated_job[0] and not job.should_retry:
        why = f"its work horse ended with the wait status {status}"
        report_killed(_name(job), job.id, job.meta.get(_RUNS, 0) + 1, why)
    _runs_a_decorated_job[0] = False
    return original(worker, job, pid, status, *rest)


def _run_in_place(original: Any, queue: Any, job: Any) -> Any:
    """A queue with `is_async=False` runs a job once, and hides its error from Sentry."""
    __tracebackhide__ = True
    _supervise(job, retries=False)
    return original(queue, job)


def _supervise(job: Any, retries: bool) -> None:
    job.perform = functools.partial(_supervised, job, job.perform, retries)


def _perform(job: Any, perform: Any, retries: bool) -> Any:
    __tracebackhide__ = True
    del job.perform
    if has_expired(job) and (run := getattr(job, "_frequent_failure", None)):
        run.discarded = True
        report_expired(run.name, run.runs, job.id)
        sentry_sdk.flush()
        raise NoSuchJobError(f"job {job.id} has outlived its ttl")
    return perform()


def _start(job: Any, perform: Any, retries: bool) -> Run | None:
    try:
        run = job._frequent_failure = _RqRun(job, retries)
    except DeserializationError:  # `perform` is about to meet the same error
        return None
    _runs_a_decorated_job[0] = run.defaults.cover(run.function)
    return run


_supervised = supervise(_perform, _start)


class _RqRun(Run):
    short_lived = True
    time_limits = (JobTimeoutException,)
    postpone_cost = 0.025  # a fork for each
    discarded = is_listed = is_postponed = is_ended = False
    wait: float | None = None
    queue: str | None = None

    def __init__(self, job: Any, retries: bool) -> None:
        super().__init__(None, _name(job), job.id, tuple(job.args), job.kwargs)
        self._job, self._retries = job, retries
        # Only a retry carries the count on, so a job that is repeated or requeued starts afresh.
        self.runs: int = job.meta.pop(_RUNS, 0)
        if self.runs:
            job.save_meta()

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
        self.runs += 1
        return self.runs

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
        return self.retry(error, self._job.get_retry_interval(), None)

    def will_rerun(self, error: BaseException) -> bool:
        return bool(self._retries and self._job.should_retry)

    def stop(self, error: BaseException) -> None:
        self.is_listed = True
        if self._job.retries_left:
            self._job.retries_left = 0
            self._job.connection.hset(self._job.key, "retries_left", 0)

    def discard(self, error: BaseException) -> Any:
        self.discarded = True
        return error  # a job that returned would release its dependents


def _name(job: Any) -> str:
    if job.instance is None:
        return str(job.func_name)
    owner = job.instance if isinstance(job.instance, type) else type(job.instance)
    return f"{owner.__module__}.{owner.__qualname__}.{job.func_name}"


def _on_execution_ended(original: Any, worker: Any, job: Any, *args: Any, **kwargs: Any) -> None:
    """The first that RQ does about a failure. If we end the run here, it must do no more."""
    original(job, *args, **kwargs)
    run, error = getattr(job, "_frequent_failure", None), sys.exc_info()[1]
    if run and error is not None and job._status == "failed":
        run.is_ended = _end(run, error, worker, job, *job._frequent_failure_place)
        if run.is_ended:
            job._failure_callback = None


def _end(run: _RqRun, error: BaseException, worker: Any, job: Any, queue: Any, *rest: Any) -> bool:
    """Discard the job, or put it back with no retry spent. Return whether so."""
    if run.discarded:
        worker.cleanup_execution(job, pipeline := worker.connection.pipeline(), *rest)
        pipeline.execute()
        if not job.is_canceled:
            job.cancel()
        job.cleanup(job.failure_ttl or DEFAULT_FAILURE_TTL)  # a cancelled job would stay for ever
        return True
    if not run.is_postponed and (_unknown is None or run.function is not None):
        return False
    if run.runs:  # an unknown job may have been run by a newer worker
        job.meta[_RUNS] = run.runs
    send = functools.partial(put_aside, worker, job, queue, rest)
    try:
        if not run.is_postponed:
            return put_back(_unknown, run.name, error, job, send)
        send(run.wait or 0)
    except Exception as fault:
        job.retries_left, run.wait, run.is_listed = 0, None, True
        run.retry_was_lost(fault)
        return False
    return True


def _on_exception(original: Any, worker: Any, job: Any, *exc_info: Any) -> None:
    run = getattr(job, "_frequent_failure", None)
    if run and run.is_listed:
        worker.log.addFilter(_quieten_failure_line)
    try:
        if not (run and run.is_ended):
            original(job, *exc_info)
    finally:
        worker.log.removeFilter(_quieten_failure_line)


def _on_failure(original: Any, worker: Any, job: Any, *args: Any, **kwargs: Any) -> None:
    run = getattr(job, "_frequent_failure", None)
    if run and not run.is_ended:
        _steer_retry(worker, job, run)
    if not (run and run.is_ended):
        original(job, *args, **kwargs)


_ON_FAILURE: dict[str, Callable[..., None]] = {
    "handle_execution_ended": _on_execution_ended,
    "handle_exception": _on_exception,
    "handle_job_failure": _on_failure,
}


def _quieten_failure_line(record: Any) -> bool:
    """RQ logs a failure as text, so no hook could tell it from a bug's."""
    return (
        mark_as_echo(record) if "exception raised while executing" in record.getMessage() else True
    )


def _steer_retry(worker: Any, job: Any, run: _RqRun) -> None:
    """On this object alone, so that the job's own intervals still hold for other errors."""
    original = job.retry

    def retry(queue: Any, pipeline: Any) -> None:
        if run.runs:
            job.meta[_RUNS] = run.runs
        if run.queue:
            queue = worker.queue_class(
                run.queue, job.connection, job_class=worker.job_class, serializer=job.serializer
            )
            job.origin = run.queue
        if run.wait is None:
            original(queue, pipeline)
        else:
            job.retries_left -= 1
            later(job, queue, run.wait, pipeline)
        try:
            pipeline.execute()  # RQ is about to, but would only log a failure
        except Exception as fault:
            if not run.retry_was_lost(fault):
                worker.log.exception("Worker %s: failed to persist job %s", worker.name, job.id)

    job.retry = retry
