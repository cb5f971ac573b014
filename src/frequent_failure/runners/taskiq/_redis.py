"""On Redis a message waits in a sorted set of ours, where it holds no worker and outlives any."""

import asyncio
import os
import time
from typing import Any

from taskiq import BrokerMessage

from ..._base.log import log_and_suppress
from .. import Mover, SortedSetWaker
from ._later import Later

_POLL = 0.25
_BATCH = 100
_TAG = 8
#: For this many seconds no other worker takes an entry that is being sent, or that could not be.
_LEASE, _REST = 60, 5
# One step, so that no crash loses or doubles a job. After the entry and its time comes the command.
_SEND = f"""
local due = redis.call('ZSCORE', KEYS[1], ARGV[1])
if due and tonumber(due) <= tonumber(ARGV[2]) then
    local command = {{ARGV[3], KEYS[2], unpack(ARGV, 4)}}
    table.insert(command, string.sub(ARGV[1], {_TAG + 1}))
    redis.call(unpack(command))
    redis.call('ZREM', KEYS[1], ARGV[1])
end
"""
_LEASE_IF_DUE = """
local due = redis.call('ZSCORE', KEYS[1], ARGV[1])
if due and tonumber(due) <= tonumber(ARGV[2]) then
    return redis.call('ZADD', KEYS[1], 'CH', ARGV[3], ARGV[1])
end
"""


class _Waker(SortedSetWaker):
    members_are_ids = False


class OnRedis(Later):
    is_prompt = True
    _waker: Any = None

    def __init__(self, broker: Any) -> None:
        from redis.asyncio import Redis

        super().__init__(broker)
        if hasattr(broker, "sentinel"):
            self._redis: Any = broker.sentinel.master_for(broker.master_name)
        else:
            self._redis = Redis(connection_pool=broker.connection_pool)
        self.redis_pool = self._redis.connection_pool
        self.key = f"frequent_failure:delayed:{broker.queue_name}"

    async def kick(self, message: BrokerMessage, wait: float, held_for: str | None = None) -> None:
        if not wait:
            await self._broker.kick(message)
            return
        # The same bytes may come back here before their last entry is removed.
        entry, due = os.urandom(_TAG) + message.message, time.time() + wait
        await self._redis.zadd(self.key, {entry: due})
        if held_for:
            self._waker.add(held_for, message.task_id, due)

    async def drain(self) -> tuple[int, int]:
        """Send every message now, due or not. Return how many there were, and how many are left."""
        count = await self._redis.zunionstore(self.key, {self.key: 0})  # every score becomes 0
        while entries := await self._redis.zrangebyscore(self.key, 0, 0, 0, _BATCH):
            for entry in entries:
                await self._send(entry, time.time())
        await asyncio.sleep(1)  # for a worker that is still running to show itself
        return count, await self._redis.zcard(self.key)

    async def _send_when_due(self, stopping: asyncio.Event) -> None:
        mover, waker = Mover(self.key), None
        with log_and_suppress("setting up the waking of held jobs"):
            waker = self._waker = _Waker(self.redis_pool, self.key)
            waker.start()
            self.can_wake = True
        try:
            while not stopping.is_set():
                try:
                    pause = 0 if await self._send_due(mover) == _BATCH else _POLL
                except Exception as fault:
                    mover.failed(fault)
                    pause = _REST
                await self._pause(pause)
        finally:
            if waker:
                waker.stop()

    async def _send_due(self, mover: Mover) -> int:
        now = time.time()
        due = await self._redis.zrangebyscore(self.key, "-inf", now, 0, _BATCH)
        for entry in due:
            try:
                await self._send(entry, now)
            except Exception as fault:
                mover.failed(fault)
                await self._redis.zadd(self.key, {entry: now + _REST}, xx=True)  # let others by
        return len(due)

    async def _send(self, entry: bytes, now: float) -> None:
        broker = self._broker
        message = BrokerMessage(task_id="", task_name="", message=entry[_TAG:], labels={})
        with log_and_suppress("reading a delayed message"):  # another worker may be able to
            message = broker.formatter.dumps(broker.formatter.loads(message.message))
        if command := self._command():
            queue = message.labels.get("queue_name") or broker.queue_name
            await self._redis.eval(_SEND, 2, self.key, queue, entry, now, *command)
        elif await self._redis.eval(_LEASE_IF_DUE, 1, self.key, entry, now, now + _LEASE):
            await broker.kick(message)  # a crash after this sends it twice, but never loses it
            await self._redis.zrem(self.key, entry)

    def _command(self) -> list[str]:
        """What the broker's `kick` would send, less the queue and the message, if we know that."""
        broker, kick = self._broker, self._broker.kick
        if not getattr(kick, "__module__", "").startswith("taskiq_redis."):
            return []
        if "Stream" in kick.__qualname__:
            cap = ["MAXLEN", "~" if broker.approximate else "=", str(broker.maxlen)]
            return ["XADD", *cap * (broker.maxlen is not None), "*", "data"]
        return ["LPUSH"] if "List" in kick.__qualname__ else []
