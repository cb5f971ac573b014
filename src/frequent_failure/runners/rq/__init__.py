"""RQ: `install()`, in the worker's settings module.

RQ has hooks only on a worker that one builds oneself, so this patches the base classes, as
Sentry does. Subclasses of `Worker`, `Queue` and `Job` stay in force.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import sentry_sdk
from rq import Queue, Worker, defaults
from rq.exceptions import DeserializationError, NoSuchJobError
from rq.scheduler import RQScheduler

from .. import (
    KEEP_UNKNOWN,
    Default,
    Defaults,
    Duration,
    Run,
    UnknownJobs,
    mark_installed,
    offer_redis,
    report_expired,
    require,
    supervise,
)
from . import _kills, _scheduler
from ._failures import ON_FAILURE
from ._later import has_expired
from ._notes import RUNS
from ._run import RqRun

__all__ = ["install"]

_NEEDS = (
    *("work", "_start_scheduler", "perform_job", "cleanup_execution", "handle_execution_ended"),
    *("handle_exception", "handle_job_failure", "handle_work_horse_killed", "clean_registries"),
)


def install(*, default: Default = None, keep_unknown: Duration | None = KEEP_UNKNOWN) -> None:
    """Let the decorators on jobs see and steer RQ's retries, in every worker of this process."""
    require("rq", "2.7", "3.1", Worker, *_NEEDS)
    mark_installed("rq")
    RqRun.defaults = Defaults(default)
    first, RqRun.unknown = RqRun.unknown is None, UnknownJobs(keep_unknown, short_lived=True)
    if first:
        _patch(Worker, "work", _work)
        _patch(Worker, "_start_scheduler", _scheduler.start)
        _patch(RQScheduler, "work", _scheduler.work)
        _patch(Worker, "perform_job", _perform_job)
        _patch(Worker, "handle_work_horse_killed", _kills.on_horse_killed)
        _patch(Worker, "clean_registries", _kills.report_abandoned)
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
    worker, prefix = args[0], getattr(defaults, "RQ_KEY_PREFIX", "rq")
    offer_redis(lambda: worker.connection.connection_pool, f"{prefix}:" * (prefix != "rq"))
    if _scheduler.prepare(worker, call.arguments.get("burst", False)):
        call.arguments["with_scheduler"] = True  # without one a delayed retry never runs
    return original(*call.args, **call.kwargs)


def _perform_job(original: Any, worker: Any, job: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    job._frequent_failure_has_run = job.started_at is not None
    _supervise(job, retries=True)
    job._frequent_failure_place = (
        *args,
        *kwargs.values(),
    )  # its queue, and from RQ 3 its execution
    if "handle_exception" not in vars(worker):
        # On the instance, to come before Sentry's patches and a subclass's methods.
        for name, around in ON_FAILURE.items():
            setattr(worker, name, functools.partial(around, getattr(worker, name), worker))
    try:
        return original(worker, job, *args, **kwargs)
    except Exception as fault:
        if run := getattr(job, "_frequent_failure", None):
            run.retry_was_lost(fault)
        raise
    finally:
        vars(job).pop("_frequent_failure", None)
        _kills.note_the_end(job)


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
    if (run := getattr(job, "_frequent_failure", None)) and has_expired(job, run.notes):
        run.discarded = True
        report_expired(run.name, run.notes.get(RUNS, 0), job.id, run.function, run.args, run.kwargs)
        sentry_sdk.flush()
        raise NoSuchJobError(f"job {job.id} has outlived its ttl")
    return perform()


def _start(job: Any, perform: Any, retries: bool) -> Run | None:
    try:
        run = job._frequent_failure = RqRun(job, retries)
    except DeserializationError:  # `perform` is about to meet the same error
        return None
    if retries and run.defaults.cover(run.function):
        _kills.note_the_start(job, run)
    return run


_supervised = supervise(_perform, _start)
