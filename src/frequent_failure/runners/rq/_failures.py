"""Steers what an RQ worker does about a job that has raised."""

import functools
import sys
from typing import Any

from rq.defaults import DEFAULT_FAILURE_TTL

from .. import UnknownJobs, mark_as_echo
from . import _notes, _patches
from ._later import later, put_aside
from ._run import RqRun
from ._unknown import put_back


def on_execution_ended(worker: Any, original: Any, job: Any, *args: Any, **kwargs: Any) -> None:
    """The first that RQ does about a failure. If we end the run here, it must do no more."""
    original(job, *args, **kwargs)
    run, error = getattr(job, "_frequent_failure", None), sys.exc_info()[1]
    if run and error is not None and job._status == "failed":
        run.is_ended = _end(run, error, worker, job, *job._frequent_failure_place)
        if run.is_ended and not run.discarded:  # a discard is final, and may need its cleanup
            _patches.skip_the_failure_callback(job)


def _end(run: RqRun, error: BaseException, worker: Any, job: Any, queue: Any, *rest: Any) -> bool:
    """Discard the job, or put it back with no retry spent. Return whether so."""
    if run.discarded:
        worker.cleanup_execution(job, pipeline := worker.connection.pipeline(), *rest)
        pipeline.execute()
        if not job.is_canceled:
            job.cancel()
        job.cleanup(job.failure_ttl or DEFAULT_FAILURE_TTL)  # a cancelled job would stay for ever
        return True
    if not run.is_postponed and (RqRun.unknown is None or run.function is not None):
        return False
    send = functools.partial(put_aside, run, worker, job, queue, rest)
    try:
        if not run.is_postponed:
            return put_back(run, error, job, send)
        send(run.wait or 0)
    except Exception as fault:
        job.retries_left, run.wait, run.is_listed = 0, None, True
        run.retry_was_lost(fault)
        return False
    return True


def on_exception(worker: Any, original: Any, job: Any, *exc_info: Any) -> None:
    run = getattr(job, "_frequent_failure", None)
    if run and run.is_listed:
        worker.log.addFilter(_quieten_failure_line)
    try:
        if not (run and run.is_ended):
            original(job, *exc_info)
    finally:
        worker.log.removeFilter(_quieten_failure_line)


def on_failure(worker: Any, original: Any, job: Any, *args: Any, **kwargs: Any) -> None:
    run = getattr(job, "_frequent_failure", None)
    if run and not run.is_ended:
        _steer_retry(worker, job, run)
    if not (run and run.is_ended):
        original(job, *args, **kwargs)


def _quieten_failure_line(record: Any) -> bool:
    """RQ logs a failure as text, so no hook could tell it from a bug's."""
    return (
        mark_as_echo(record) if "exception raised while executing" in record.getMessage() else True
    )


def _steer_retry(worker: Any, job: Any, run: RqRun) -> None:
    def retry(original: Any, queue: Any, pipeline: Any) -> None:
        run.notes.pop(UnknownJobs.SINCE, None)
        if run.queue:
            queue = worker.queue_class(
                run.queue, job.connection, job_class=worker.job_class, serializer=job.serializer
            )
            job.origin = run.queue
        if run.wait is None:
            _notes.put(job, run.notes, pipeline, job.get_retry_interval(), is_ours=False)
            original(queue, pipeline)
        else:
            job.retries_left -= 1
            later(job, queue, run.wait, run.notes, pipeline)
        try:
            pipeline.execute()  # RQ is about to, but would only log a failure
        except Exception as fault:
            if not run.retry_was_lost(fault):
                worker.log.exception("Worker %s: failed to persist job %s", worker.name, job.id)

    _patches.around_the_retry(job, retry)
