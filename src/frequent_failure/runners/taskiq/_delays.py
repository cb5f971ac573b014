"""Delays a Taskiq message, which most of its brokers cannot do.

On Redis it waits in a sorted set, where it holds no worker and outlives any. Elsewhere it waits on
the event loop, and is sent at once if the worker stops.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from taskiq import BrokerMessage

from .. import log_and_suppress

_POLL = 0.25
_BATCH = 100
_TAG = 8
# A due message is leased, and removed once sent: no two workers send it, and a crash loses none.
_LEASE = f"""
local due = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'LIMIT', 0, {_BATCH})
for _, message in ipairs(due) do redis.call('ZADD', KEYS[1], ARGV[1] + 60, message) end
return due
"""


def redis_pool(broker: Any) -> Any:
    """The connections of a broker on one Redis, or on Sentinel."""
    if not any(base.__module__.startswith("taskiq_redis.") for base in type(broker).__mro__):
        return None
    if hasattr(broker, "sentinel"):
        return broker.sentinel.master_for(broker.master_name).connection_pool
    return getattr(broker, "connection_pool", None)


class Delays:
    def __init__(self, broker: Any) -> None:
        self._broker = broker
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopping = asyncio.Event()
        self._redis: Any = None
        pool = getattr(broker, "connection_pool", None)
        if type(pool).__module__.startswith("redis."):
            from redis.asyncio import Redis

            self._redis = Redis(connection_pool=pool)
            self._key = f"frequent_failure:delayed:{broker.queue_name}"

    async def kick(self, message: BrokerMessage, wait: float) -> None:
        if wait and self._redis is not None:
            # The same bytes may come back here before their last entry is removed.
            entry = os.urandom(_TAG) + message.message
            await self._redis.zadd(self._key, {entry: time.time() + wait})
            return
        await self._pause(wait)
        await self._broker.kick(message)

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        async def shielded() -> None:
            with log_and_suppress("sending a delayed message"):
                await work

        task = asyncio.create_task(shielded())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """For as long as a worker listens."""
        self._stopping = asyncio.Event()
        if self._redis is not None:
            self.in_background(self._send_when_due(self._stopping))
        try:
            yield
        finally:
            self._stopping.set()

    async def finish(self) -> None:
        self._stopping.set()
        await asyncio.gather(*self._tasks)

    async def _pause(self, seconds: float) -> None:
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)

    async def _send_when_due(self, stopping: asyncio.Event) -> None:
        formatter = self._broker.formatter
        while not stopping.is_set():
            pause = 5.0  # if Redis fails
            with log_and_suppress("sending delayed messages"):
                due = await self._redis.eval(_LEASE, 1, self._key, time.time())
                for entry in due:
                    await self._broker.kick(formatter.dumps(formatter.loads(entry[_TAG:])))
                    await self._redis.zrem(self._key, entry)
                pause = 0 if len(due) == _BATCH else _POLL
            await self._pause(pause)
