"""Runs an arq job later, and keeps what arq would forget meanwhile in keys beside it."""

import time
from typing import Any

from arq.constants import job_key_prefix, retry_key_prefix
from arq.worker import Retry

KEY = "frequent_failure"
DAY = 86400
_LONGEST_HOLD = 900


async def later(
    worker: Any, ctx: Any, wait: float, queue: str | None, prolong: bool, also: Any
) -> Retry:
    """The signal that runs the job later. `also` adds to the transaction that prepares for it."""
    job_id, moves = ctx["job_id"], queue not in (None, worker.queue_name)
    async with worker.pool.pipeline(transaction=True) as pipeline:
        also(pipeline)
        pipeline.expire(retry_key_prefix + job_id, int(wait) + DAY)
        if prolong:
            pipeline.pexpire(job_key_prefix + job_id, int(wait * 1000) + _extra_ms(worker))
        if moves:
            pipeline.zrem(worker.queue_name, job_id)
            pipeline.zadd(queue, {job_id: int((time.time() + wait) * 1000)})
        await pipeline.execute()
    return Retry(defer=None if moves else wait)  # a deferral would put it back in this queue


def key_for(what: str, ctx: Any) -> str:
    # With the time, because a job's id may be chosen, and used again.
    return f"{KEY}:{what}:{ctx['job_id']}:{ctx['enqueue_time'].timestamp()}"


def waiting_key(job_id: str | None) -> str:
    # Without the time, which is gone once the job has expired.
    return f"{KEY}:waiting:{job_id}"


def ran_out_key(job_id: str | None) -> str:
    return f"{KEY}:ran_out:{job_id}"


async def life_left(worker: Any, ctx: Any) -> float | None:
    """Of a job that was given `_expires`. Any other lives for a day after it is due, and is
    prolonged with each wait."""
    millis = await worker.pool.pttl(job_key_prefix + ctx["job_id"])
    beyond_usual = (time.time() * 1000 + millis - ctx["score"] - _extra_ms(worker)) / 1000
    is_default = -5 < beyond_usual < _LONGEST_HOLD + 5  # it may have been woken early
    return None if millis == -1 or is_default else max(millis, 0) / 1000


def _extra_ms(worker: Any) -> int:
    return int(worker.pool.expires_extra_ms)
