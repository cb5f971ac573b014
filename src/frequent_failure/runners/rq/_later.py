"""Runs an RQ job later, and keeps the scheduler that does so alive."""

import math
import multiprocessing
import time
from datetime import datetime, timezone
from typing import Any

import rq.scheduler
from redis import RedisError
from rq.job import JobStatus
from tenacity import Retrying, retry_if_exception_type, wait_fixed

_TTL = "frequent_failure_ttl"


def later(job: Any, queue: Any, wait: float, pipeline: Any) -> None:
    # Redis would delete a job that outlived its `ttl` in a backlog, and tell nobody.
    ttl = job.meta[_TTL][0] if _TTL in job.meta else job.ttl
    if ttl and ttl > 0:
        job.meta[_TTL], job.ttl = [ttl, time.time() + wait + ttl], None
        pipeline.hdel(job.key, "ttl")
    if wait:  # RQ rounds a time down, which would cut the wait short
        due = datetime.fromtimestamp(math.ceil(time.time() + wait), timezone.utc)
        job.set_status(JobStatus.SCHEDULED, pipeline)
        queue.schedule_job(job, due, pipeline=pipeline)
    else:
        at_front = getattr(job, "enqueue_at_front_on_retry", False)
        queue._enqueue_job(job, pipeline=pipeline, at_front=at_front)


def put_aside(worker: Any, job: Any, queue: Any, execution: Any, wait: float) -> None:
    """Run the job later. End its `execution` with no result, unless that is `None`: not begun."""
    with worker.connection.pipeline() as pipeline:
        if execution is None:
            pipeline.lrem(queue.intermediate_queue_key, 1, job.id)
        else:
            worker.cleanup_execution(job, pipeline, *execution)
        later(job, queue, wait, pipeline)
        pipeline.execute()
    if hasattr(worker, "_release_slot_safely"):  # RQ 2 has no rate limits
        worker._release_slot_safely(job)


def has_expired(job: Any) -> bool:
    """Give a job that has waited its `ttl` back, and say whether it was queued for longer."""
    if _TTL not in job.meta:
        return False
    is_late = is_overdue(job)
    job.ttl, _ = job.meta.pop(_TTL)
    job.save()
    job.save_meta()  # which `save` leaves as it was, if it is now empty
    return is_late


def is_overdue(job: Any) -> bool:
    return _TTL in job.meta and bool(time.time() > job.meta[_TTL][1])


def start_scheduler(
    original: Any, worker: Any, burst: bool = False, *args: Any, **kwargs: Any
) -> None:
    if not burst and multiprocessing.current_process().daemon:
        raise RuntimeError(
            "frequent_failure's install() runs RQ's scheduler, without which a delayed retry would "
            "be stranded, and a daemon process cannot start it: pass daemon=False"
        )
    # One scheduler serves a queue. When its worker stops, as in a deploy, RQ takes ten minutes
    # or more to find another. Have one standing by in each worker.
    rq.scheduler.DEFAULT_SCHEDULER_FALLBACK_PERIOD = 2  # type: ignore[attr-defined]
    original(worker, burst, *args, **kwargs)
    if not burst and not worker.scheduler.acquired_locks:
        worker.scheduler.start()


def keep_scheduling(original: Any, scheduler: Any) -> None:
    """A scheduler ends on the first error from Redis, and is as slow to be replaced."""
    Retrying(
        retry=retry_if_exception_type(RedisError),
        stop=lambda state: scheduler._stop_requested,
        wait=wait_fixed(1),
        reraise=True,
    )(original, scheduler)
