"""A ledger in Redis, for a fleet. Each change is one script, so counts are exact."""

import json
import re
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from .ledger import HOUR, KEEP, LATELY, MAX_ROWS, MAX_UPSTREAMS, OTHER, TIMEOUT, VERSION, Tally

_IMPATIENT = {
    "socket_timeout": TIMEOUT,
    "socket_connect_timeout": TIMEOUT,
    "retry": Retry(NoBackoff(), 0),
}

_BUMP = """
local now, span, by = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
if tonumber(redis.call('HGET', KEYS[1], 'closes') or 0) <= now then
    if by <= 0 then return 0 end
    redis.call('HSET', KEYS[1], 'closes', now + span, 'count', 0)
    redis.call('EXPIRE', KEYS[1], math.ceil(span))
end
return redis.call('HINCRBY', KEYS[1], 'count', by)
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
_SWAP = """
local name, new = ARGV[1], ARGV[3]
local old = redis.call('HGET', KEYS[1], name)
if (old or '') ~= ARGV[2] then return {0, old} end
if not old and redis.call('HLEN', KEYS[1]) >= tonumber(ARGV[4]) then
    local all, now, idle = redis.call('HGETALL', KEYS[1]), cjson.decode(new).changed, {}
    for i = 1, #all, 2 do
        local state = cjson.decode(all[i + 1])
        local is_down = (state.down_since or 0) > 0 and state.changed > now - ARGV[5]
        if not is_down and (state.held_until or 0) < now then
            table.insert(idle, {all[i], state.changed})
        end
    end
    table.sort(idle, function(a, b) return a[2] < b[2] end)
    for i = 1, math.min(#idle, math.ceil(ARGV[4] / 4)) do
        redis.call('HDEL', KEYS[1], idle[i][1])
    end
    if redis.call('HLEN', KEYS[1]) >= tonumber(ARGV[4]) then return {1, false} end
end
redis.call('HSET', KEYS[1], name, new)
return {1, new}
"""


class RedisLedger:
    def __init__(self, find_pool: Callable[[], Any], namespace: str = "") -> None:
        self._find_pool = find_pool
        self._prefix = f"{namespace}frequent_failure:v{VERSION}"
        self._upstreams = f"{self._prefix}:upstreams"

    @cached_property
    def _redis(self) -> Any:
        return impatient_client(self._find_pool())

    @classmethod
    def from_url(cls, url: str) -> RedisLedger:
        try:
            parts = urlsplit(url)
            options = dict(parse_qsl(parts.query))
            namespace = options.pop("namespace", "")
            plain = f"{url.partition('?')[0]}?{urlencode(options)}"
            if parts.scheme == "unix" or (parts.hostname and re.fullmatch(r"/?\d*", parts.path)):
                ledger = cls(lambda: redis.ConnectionPool.from_url(plain), namespace)
                ledger._redis.connection_pool.make_connection()  # checks the options, with no I/O
                return ledger
        except ValueError, TypeError:
            pass  # its text may quote the password
        raise ValueError(
            "the ledger's URL is malformed: write redis://[:password@]host[:port][/number]"
        )

    def bump(self, windows: Mapping[str, float], now: float, by: int = 1) -> list[int]:
        pipeline = self._redis.pipeline(transaction=False)
        for key, span in windows.items():
            pipeline.eval(_BUMP, 1, f"{self._prefix}:window:{key}", now, span, by)
        return list(pipeline.execute())

    def add(self, tally: Tally) -> None:
        name, counts, other = map(json.dumps, (tally[:2], tally[2:], (OTHER, OTHER)))
        key = self._hour(int(tally.last_seen // HOUR))
        self._redis.eval(_ADD, 1, key, name, counts, MAX_ROWS, other, KEEP)

    def read(self, since: float) -> list[Tally]:
        now = time.time()
        pipeline = self._redis.pipeline(transaction=False)
        for hour in range(int(max(since, now - KEEP) // HOUR), int(now // HOUR) + 2):
            pipeline.hgetall(self._hour(hour))
        tallies = (
            Tally(*json.loads(name), *json.loads(counts))
            for fields in pipeline.execute()
            for name, counts in fields.items()
        )
        return [tally for tally in tallies if tally.last_seen >= since]

    def upstream(self, name: str, now: float) -> tuple[str | None, int]:
        pipeline = self._redis.pipeline(transaction=False)
        pipeline.hget(self._upstreams, name).zcount(self._held(name), now, "inf")
        state, waiting = pipeline.execute()
        return _text(state), waiting

    def upstreams(self, now: float) -> list[tuple[str, str, int]]:
        states = {
            _text(name): _text(state)
            for name, state in self._redis.hgetall(self._upstreams).items()
        }
        pipeline = self._redis.pipeline(transaction=False)
        for name in states:
            pipeline.zcount(self._held(name), now, "inf")
        return list(zip(states, states.values(), pipeline.execute(), strict=True))

    def swap(self, name: str, old: str | None, new: str) -> tuple[bool, str | None]:
        arguments = name, old or "", new, MAX_UPSTREAMS, LATELY
        is_done, state = self._redis.eval(_SWAP, 1, self._upstreams, *arguments)
        return bool(is_done), _text(state)

    def hold(self, name: str, jobs: Iterable[str], until: float, add: bool = True) -> bool:
        key, pipeline = self._held(name), self._redis.pipeline(transaction=False)
        life = max(LATELY, int(until - time.time()))
        pipeline.zadd(key, dict.fromkeys(jobs, until), xx=not add)
        pipeline.zremrangebyscore(key, 0, time.time()).expire(key, life)
        return bool(pipeline.execute())

    def held(self, name: str, now: float, count: int, newest: bool) -> list[str]:
        if newest:
            jobs = self._redis.zrevrangebyscore(self._held(name), "inf", now, 0, count)
        else:
            jobs = self._redis.zrangebyscore(self._held(name), now, "inf", 0, count)
        return list(map(_text, jobs))

    def listed(self, name: str, now: float, count: int) -> list[str]:
        return self.held(name, now, count, newest=True)

    def _held(self, name: str) -> str:
        return f"{self._prefix}:held:{name}"

    def _hour(self, hour: int) -> str:
        return f"{self._prefix}:hour:{hour}"


def impatient_client(pool: Any) -> Any:
    """Connects where the pool does, but never waits long, nor retries: that may count twice."""
    like = _synchronous(pool)
    options = {
        # Maintenance options would stretch the timeouts again, and belong to the other pool.
        **{k: v for k, v in like.connection_kwargs.items() if not re.match("maint|orig_", k)},
        **_IMPATIENT,
    }
    ours = redis.ConnectionPool(like.connection_class, max_connections=2**31, **options)
    client: Any = redis.Redis(connection_pool=ours)
    client._frequent_failure_like = like  # a Sentinel's connections refer to it weakly
    return client


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


def _synchronous(pool: Any) -> Any:
    """A pool like one of `redis.asyncio`'s, since a ledger is also written with no loop running."""
    if not pool.connection_class.__module__.startswith("redis.asyncio"):
        return pool
    address = _address(pool)
    if sentinel := getattr(pool, "sentinel_manager", None):
        each = [_address(client.connection_pool) for client in sentinel.sentinels]
        hosts = [(options.pop("host"), options.pop("port")) for options in each]
        ours: Any = redis.Sentinel(hosts, sentinel_kwargs={**each[0], **_IMPATIENT})
        is_tls = "SSL" in pool.connection_class.__name__
        return ours.master_for(pool.service_name, ssl=is_tls, **address).connection_pool
    return redis.ConnectionPool(getattr(redis, pool.connection_class.__name__), **address)


def _address(pool: Any) -> dict[str, Any]:
    wanted = "host|port|path|db|username|password|credential_provider|ssl_(?!context).*"
    return {k: v for k, v in pool.connection_kwargs.items() if re.fullmatch(wanted, k)}
