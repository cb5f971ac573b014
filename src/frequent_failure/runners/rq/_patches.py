"""Where the adapter reaches into RQ, and why no public hook serves.

RQ has hooks only on a worker that one builds oneself. So these go on the base classes, as Sentry's
do, and subclasses of `Worker`, `Queue` and `Job` stay in force.
"""

import functools
from typing import Any

import rq.scheduler
from rq import Queue, Worker

from .._plumbing.patching import Around, patch

#: What the adapter needs of a `Worker`.
NEEDS = (
    *("work", "_start_scheduler", "perform_job", "cleanup_execution", "handle_execution_ended"),
    *("handle_exception", "handle_job_failure", "handle_work_horse_killed", "clean_registries"),
)


def around_jobs(in_a_worker: Around, in_place: Around) -> None:
    """Nothing is called before a job runs, nor before RQ decides on its retry."""
    patch(Worker, "perform_job", in_a_worker)
    patch(Queue, "run_job", in_place)


def around_the_function(job: Any, around: Around) -> None:
    """For one call. A job's callbacks come too late to change what it raises."""

    def once(perform: Any) -> Any:
        __tracebackhide__ = True
        del job.perform
        return around(perform)

    patch(job, "perform", once)


def around_failures(worker: Any, ended: Around, exception: Around, failure: Around) -> None:
    """An exception handler can neither stop a retry nor put a job back. These go on the instance,
    to come before Sentry's patches and a subclass's methods."""
    if "handle_exception" not in vars(worker):
        patch(worker, "handle_execution_ended", functools.partial(ended, worker))
        patch(worker, "handle_exception", functools.partial(exception, worker))
        patch(worker, "handle_job_failure", functools.partial(failure, worker))


def around_the_retry(job: Any, around: Around) -> None:
    """On this object alone, since the job's own intervals must still hold for other errors."""
    patch(job, "retry", around)


def skip_the_failure_callback(job: Any) -> None:
    """For a run that is put back. RQ calls it for every run that raises."""
    job._failure_callback = None


def around_kills(horse_killed: Around, clean_registries: Around) -> None:
    """A worker takes one handler for a killed work horse, which is the user's, and none for a job
    that it finds abandoned."""
    patch(Worker, "handle_work_horse_killed", horse_killed)
    patch(Worker, "clean_registries", clean_registries)


def around_the_scheduler(worker_works: Around, starts: Around, works: Around) -> None:
    """Only the command line can turn it on, and nothing restarts it or stands by for it."""
    patch(Worker, "work", worker_works)
    patch(Worker, "_start_scheduler", starts)
    patch(rq.scheduler.RQScheduler, "work", works)


def around_each_turn(scheduler: Any, around: Around) -> None:
    """A thread would not do: a worker forks, and the scheduler is its only other process."""
    patch(scheduler, "enqueue_scheduled_jobs", around)


def look_for_a_free_lock_often() -> None:
    """One scheduler serves a queue. When its worker stops, as in a deploy, RQ takes ten minutes or
    more to find another, and has no option for that."""
    rq.scheduler.DEFAULT_SCHEDULER_FALLBACK_PERIOD = 2  # type: ignore[attr-defined]
