"""Runs an RQ job later, when we have asked for that."""

import math
import time
from datetime import UTC, datetime
from typing import Any

from rq.job import JobStatus

from . import _notes
from ._notes import TTL


def later(job: Any, queue: Any, wait: float, notes: dict[str, Any], pipeline: Any) -> int:
    """Return the job's score in the schedule."""
    # Redis would delete a job that outlived its `ttl` in a backlog, and tell nobody.
    if job.ttl and job.ttl > 0:
        notes[TTL], job.ttl = [job.ttl, time.time() + wait + job.ttl], None
        pipeline.hdel(job.key, "ttl")
    _notes.put(job, notes, pipeline, wait, is_ours=True)
    due = math.ceil(time.time() + wait)  # RQ rounds a time down, which would cut the wait short
    if wait:
        job.set_status(JobStatus.SCHEDULED, pipeline)
        queue.schedule_job(job, datetime.fromtimestamp(due, UTC), pipeline=pipeline)
    else:
        at_front = getattr(job, "enqueue_at_front_on_retry", False)
        queue._enqueue_job(job, pipeline=pipeline, at_front=at_front)
    return due


def put_aside(run: Any, worker: Any, job: Any, queue: Any, execution: Any, wait: float) -> None:
    """Run the job later, and end its `execution` with no result."""
    with worker.connection.pipeline() as pipeline:
        worker.cleanup_execution(job, pipeline, *execution)
        due = later(job, queue, wait, run.notes, pipeline)
        pipeline.execute()
    if hasattr(worker, "_release_slot_safely"):  # RQ 2 has no rate limits
        worker._release_slot_safely(job)
    if run.held_for:
        run.wakers[job.origin].add(run.held_for, job.id, due)


def has_expired(job: Any, notes: dict[str, Any]) -> bool:
    """Give a job that has waited its `ttl` back, and say whether it was queued for longer."""
    if TTL not in notes:
        return False
    job.ttl, deadline = notes.pop(TTL)
    job.connection.hset(job.key, "ttl", job.ttl)
    return bool(time.time() > deadline)
