"""Stored format 1 has waiting tasks in a sorted set of ours. This sends them to their queues, where
their ETA keeps them waiting. An older worker may still be adding to it."""

from typing import Any

_KEY = "frequent_failure:celery:delayed"
_BATCH = 1000
# One step, so that no crash loses or doubles a task. An entry is its list's key and its message.
_MOVE = """
if redis.call('ZSCORE', KEYS[1], ARGV[1]) then
    redis.call('LPUSH', KEYS[2], string.sub(ARGV[1], #KEYS[2] + 2))
    redis.call('ZREM', KEYS[1], ARGV[1])
end
"""


def empty_the_old_set(client: Any, prefix: str, due_by: float) -> None:
    """A task that is due later stays, since a worker without this library could not keep it."""
    pipeline = client.pipeline(transaction=False)
    for entry in client.zrangebyscore(prefix + _KEY, "-inf", due_by, 0, _BATCH):
        pipeline.eval(_MOVE, 2, prefix + _KEY, entry.partition(b"\0")[0], entry)
    pipeline.execute()
