"""RQ: `install()`, in the worker's settings module."""

import functools
import inspect
from typing import Any

import sentry_sdk
from rq import Worker, defaults
from rq.exceptions import DeserializationError, NoSuchJobError

from ..._base.records import Default, Duration
from .. import Defaults, Run, UnknownJobs, mark_installed, offer_redis, report_expired, supervise
from .._plumbing.versions import require
from . import _kills, _patches, _scheduler
from ._failures import on_exception, on_execution_ended, on_failure
from ._later import has_expired
from ._notes import RUNS
from ._run import RqRun

__all__ = ["install"]


def install(*, default: Default = None, keep_unknown: Duration | None = UnknownJobs.KEEP) -> None:
    """Let the decorators on jobs see and steer RQ's retries, in every worker of this process."""
    require("rq", "2.7", "3.1", Worker, *_patches.NEEDS)
    mark_installed("rq")
    RqRun.defaults = Defaults(default)
    first, RqRun.unknown = RqRun.unknown is None, UnknownJobs(keep_unknown, short_lived=True)
    if first:
        _patches.around_jobs(_perform_job, _run_in_place)
        _patches.around_kills(_kills.on_horse_killed, _kills.report_abandoned)
        _patches.around_the_scheduler(_work, _scheduler.start, _scheduler.work)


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
    # Its queue, and from RQ 3 its execution.
    job._frequent_failure_place = (*args, *kwargs.values())
    _patches.around_failures(worker, on_execution_ended, on_exception, on_failure)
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
    _patches.around_the_function(job, functools.partial(_supervised, job, retries))


def _perform(job: Any, retries: bool, perform: Any) -> Any:
    __tracebackhide__ = True
    if (run := getattr(job, "_frequent_failure", None)) and has_expired(job, run.notes):
        run.discarded = True
        report_expired(run.name, run.notes.get(RUNS, 0), job.id, run.function, run.args, run.kwargs)
        sentry_sdk.flush()
        raise NoSuchJobError(f"job {job.id} has outlived its ttl")
    return perform()


def _start(job: Any, retries: bool, perform: Any) -> Run | None:
    try:
        run = job._frequent_failure = RqRun(job, retries)
    except DeserializationError:  # `perform` is about to meet the same error
        return None
    if retries and run.defaults.cover(run.function):
        _kills.note_the_start(job, run)
    return run


_supervised = supervise(_perform, _start)
