"""What we must remember of a job from one run to the next."""

import json
from typing import Any

from .. import UnknownJobs

RUNS, TTL = "frequent_failure_runs", "frequent_failure_ttl"
_NAMES = (
    RUNS,
    TTL,
    UnknownJobs.SINCE,
    "frequent_failure_ticket",
)  # the last is from an earlier release
_WEEK = 7 * 86400


def take(job: Any, has_run: bool) -> dict[str, Any]:
    """Only a retry carries them on, so a job that is repeated or requeued starts afresh."""
    notes = {name: job.meta.pop(name) for name in _NAMES if name in job.meta}
    if notes:
        job.save_meta()
    if has_run:
        stored, _ = job.connection.pipeline().get(_key(job)).delete(_key(job)).execute()
        notes |= json.loads(stored or "{}")
    return notes


def put(job: Any, notes: dict[str, Any], pipeline: Any, wait: float, is_ours: bool) -> None:
    """In `job.meta`, where every release looks, if we publish the job and could read that.
    Otherwise the job must stay as it is, and they go beside it."""
    if is_ours and "unserialized" not in job.meta:
        job.meta.update(notes)
    elif notes:
        pipeline.set(_key(job), json.dumps(notes), ex=int(wait) + _WEEK)


def _key(job: Any) -> str:
    return f"{job.key.decode() if isinstance(job.key, bytes) else job.key}:frequent_failure"
