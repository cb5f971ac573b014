"""Wakes held tasks in Huey's schedule on Redis."""

from collections.abc import Mapping
from typing import Any

from .. import SortedSetWaker

# One step, so that no crash loses or doubles a task.
_REPLACE = """
if not redis.call('ZSCORE', KEYS[1], ARGV[1]) then return 0 end
redis.call('ZADD', KEYS[1], ARGV[3], ARGV[2])
return redis.call('ZREM', KEYS[1], ARGV[1])
"""


class ScheduleWaker(SortedSetWaker):
    def __init__(self, huey: Any) -> None:
        super().__init__(huey.storage.pool, huey.storage.schedule_key)
        self._huey = huey

    def wake(self, jobs: Mapping[str, float]) -> int:
        """A lower score is not enough: a worker goes by the ETA in the message."""
        serializer, woken = self._huey.serializer, 0
        now = self._huey._get_timestamp()
        for id, score in jobs.items():
            for data in self.redis.zrangebyscore(self.key, score, score):
                if (message := serializer.deserialize(data)).id == id:
                    due = serializer.serialize(message._replace(eta=now))
                    new_score = self._huey.storage.convert_ts(now)
                    woken += self.redis.eval(_REPLACE, 1, self.key, data, due, new_score)
        return woken
