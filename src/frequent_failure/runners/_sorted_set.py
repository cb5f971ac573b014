"""Wakes jobs whose schedule is a sorted set in Redis, by lowering their scores."""

import time
from typing import Any

from .._upstreams.waking import Jobs, Waker

# By its score as well, so that a job which has since got another wait is left alone.
_WAKE = """
local id, score = ARGV[1], ARGV[2]
local member = id ~= '' and id or redis.call('ZRANGEBYSCORE', KEYS[1], score, score)[1]
if member and tonumber(redis.call('ZSCORE', KEYS[1], member) or '') == tonumber(score) then
    return redis.call('ZADD', KEYS[1], 'CH', ARGV[3], member)
end
return 0
"""


class SortedSetWaker(Waker):
    """Give `add` the job's exact score. The connection `pool` may be one for asyncio."""

    #: If not, a job is found by its score alone.
    members_are_ids = True
    scores_a_second = 1

    def __init__(self, pool: Any, key: str) -> None:
        from .._ledger.redis import impatient_client

        self.redis, self.key = impatient_client(pool), key
        # Apps on different servers may share a ledger, and the name of a key.
        place = [pool.connection_kwargs.get(part) for part in ("host", "port", "path", "db")]
        super().__init__(" ".join(str(part) for part in (*place, key) if part))

    def wake(self, jobs: Jobs) -> int:
        now, pipeline = int(time.time() * self.scores_a_second), self.redis.pipeline(False)
        for id, score in jobs.items():
            pipeline.eval(_WAKE, 1, self.key, id if self.members_are_ids else "", score, now)
        return int(sum(pipeline.execute()))
