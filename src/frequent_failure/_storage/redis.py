"""A ledger in Redis, for a fleet. Each change is one script, so counts are exact."""

import json
import re
import time
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from .ledger import HOUR, KEEP, MAX_ROWS, OTHER, TIMEOUT, VERSION, Tally

_PREFIX = f"frequent_failure:v{VERSION}"

_BUMP = """
local now, span = tonumber(ARGV[1]), tonumber(ARGV[2])
if tonumber(redis.call('HGET', KEYS[1], 'closes') or 0) <= now then
    redis.call('HSET', KEYS[1], 'closes', now + span, 'count', 0)
    redis.call('EXPIRE', KEYS[1], math.ceil(span))
end
return redis.call('HINCRBY', KEYS[1], 'count', 1)
"""
_ADD = """
local field, new = ARGV[1], cjson.decode(ARGV[2])
local old = redis.call('HGET', KEYS[1], field)
if not old and redis.call('HLEN', KEYS[1]) >= tonumber(ARGV[3]) then
    field = ARGV[4]
    old = redis.call('HGET', KEYS[1], field)
end
if old then
    old = cjson.decode(old)
    for i = 1, 4 do new[i] = new[i] + old[i] end
    new[5], new[6] = math.min(new[5], old[5]), math.max(new[6], old[6])
end
redis.call('HSET', KEYS[1], field, cjson.encode(new))
redis.call('EXPIRE', KEYS[1], ARGV[5])
"""


class RedisLedger:
    def __init__(self, like: redis.ConnectionPool) -> None:
        """Connect where `like` does, but never wait long, and never retry: that may count twice."""
        options = {
            # Maintenance options would stretch the timeouts again, and belong to the other pool.
            **{k: v for k, v in like.connection_kwargs.items() if not re.match("maint|orig_", k)},
            "socket_timeout": TIMEOUT,
            "socket_connect_timeout": TIMEOUT,
            "retry": Retry(NoBackoff(), 0),
        }
        pool = redis.ConnectionPool(like.connection_class, max_connections=2**31, **options)
        self._redis: Any = redis.Redis(connection_pool=pool)
        self._bump = self._redis.register_script(_BUMP)
        self._add = self._redis.register_script(_ADD)

    @classmethod
    def from_url(cls, url: str) -> "RedisLedger":
        try:
            parts = urlsplit(url)
            if parts.scheme == "unix" or (parts.hostname and re.fullmatch(r"/?\d*", parts.path)):
                ledger = cls(redis.ConnectionPool.from_url(url))
                ledger._redis.connection_pool.make_connection()  # checks the options, with no I/O
                return ledger
        except (ValueError, TypeError):
            pass  # its text may quote the password
        raise ValueError(
            "the ledger's URL is malformed: write redis://[:password@]host[:port][/number]"
        )

    def bump(self, key: str, span: float, now: float) -> int:
        return int(self._bump([f"{_PREFIX}:window:{key}"], [now, span]))

    def add(self, tally: Tally) -> None:
        name, counts, other = map(json.dumps, (tally[:2], tally[2:], (OTHER, OTHER)))
        self._add([_key(int(tally.last_seen // HOUR))], [name, counts, MAX_ROWS, other, KEEP])

    def read(self, since: float) -> list[Tally]:
        now = time.time()
        pipeline = self._redis.pipeline(transaction=False)
        for hour in range(int(max(since, now - KEEP) // HOUR), int(now // HOUR) + 2):
            pipeline.hgetall(_key(hour))
        tallies = (
            Tally(*json.loads(name), *json.loads(counts))
            for fields in pipeline.execute()
            for name, counts in fields.items()
        )
        return [tally for tally in tallies if tally.last_seen >= since]


def _key(hour: int) -> str:
    return f"{_PREFIX}:hour:{hour}"
