"""Runs a Taskiq message later, which most of its brokers cannot do by themselves.

On Redis it waits in a sorted set, and on RabbitMQ in a `DelayQueue`, where it holds no worker and
outlives any. Elsewhere it waits on the event loop, and is sent at once if the worker stops.
"""

import asyncio
import copy
import json
import os
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace
from typing import Any

from taskiq import BrokerMessage

from .. import DelayQueue, log_and_suppress

_POLL = 0.25
_BATCH = 100
_TAG = 8
# For the seconds of a lease, no other worker takes these.
_TAKE_DUE = f"""
local due = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'LIMIT', 0, {_BATCH})
if ARGV[2] ~= '0' then
    for _, entry in ipairs(due) do redis.call('ZADD', KEYS[1], ARGV[1] + ARGV[2], entry) end
end
return due
"""
# One step, so that no crash loses or doubles a job. It is given each entry and how to send that.
_SEND = f"""
for i = 2, #ARGV, 2 do
    local due = redis.call('ZSCORE', KEYS[1], ARGV[i])
    if due and tonumber(due) <= tonumber(ARGV[1]) then
        local command = cjson.decode(ARGV[i + 1])
        table.insert(command, string.sub(ARGV[i], {_TAG + 1}))
        redis.call(unpack(command))
        redis.call('ZREM', KEYS[1], ARGV[i])
    end
end
"""


def comes_from(broker: Any, package: str) -> bool:
    return any(base.__module__.startswith(f"{package}.") for base in type(broker).__mro__)


class Later:
    """Waits on the loop."""

    #: The broker has the message as soon as `kick` is called.
    is_prompt = False
    redis_pool: Any = None

    @staticmethod
    def for_broker(broker: Any) -> "Later":
        if comes_from(broker, "taskiq_aio_pika"):
            return _OnRabbitMq(broker)
        has_pool = hasattr(broker, "connection_pool") or hasattr(broker, "sentinel")
        return (_OnRedis if has_pool and comes_from(broker, "taskiq_redis") else Later)(broker)

    def __init__(self, broker: Any) -> None:
        self._broker = broker
        self._tasks: set[asyncio.Task[Any]] = set()
        self._stopping = asyncio.Event()

    async def kick(self, message: BrokerMessage, wait: float) -> None:
        await self._pause(wait)
        await self._broker.kick(message)

    def in_background(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Work that the worker finishes before it stops."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """For as long as a worker listens."""
        self._stopping = asyncio.Event()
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
        pass


class _OnRedis(Later):
    is_prompt = True

    def __init__(self, broker: Any) -> None:
        from redis.asyncio import Redis

        super().__init__(broker)
        if hasattr(broker, "sentinel"):
            self._redis: Any = broker.sentinel.master_for(broker.master_name)
        else:
            self._redis = Redis(connection_pool=broker.connection_pool)
        self.redis_pool = self._redis.connection_pool
        self._key = f"frequent_failure:delayed:{broker.queue_name}"

    async def kick(self, message: BrokerMessage, wait: float) -> None:
        if not wait:
            await self._broker.kick(message)
            return
        # The same bytes may come back here before their last entry is removed.
        entry = os.urandom(_TAG) + message.message
        await self._redis.zadd(self._key, {entry: time.time() + wait})

    async def _send_when_due(self, stopping: asyncio.Event) -> None:
        while not stopping.is_set():
            pause = 2.0  # if Redis fails
            with log_and_suppress("sending delayed messages"):
                pause = 0 if await self._send_due() == _BATCH else _POLL
            await self._pause(pause)

    async def _send_due(self) -> int:
        broker, now, command = self._broker, time.time(), self._command()
        due = await self._redis.eval(_TAKE_DUE, 1, self._key, now, 0 if command else 60)
        steps = []
        for entry in due:
            labels = {}
            with log_and_suppress("reading a delayed message"):
                message = broker.formatter.dumps(broker.formatter.loads(entry[_TAG:]))
                labels = message.labels
                if not command:  # a crash between these two sends it twice, but never loses it
                    await broker.kick(message)
                    await self._redis.zrem(self._key, entry)
            queue = labels.get("queue_name") or broker.queue_name
            steps += [entry, json.dumps([*command[:1], queue, *command[1:]])]
        if command and due:
            await self._redis.eval(_SEND, 1, self._key, now, *steps)
        return len(due)

    def _command(self) -> list[str]:
        """What the broker's `kick` would send, less the queue and the message, if we know that."""
        broker, kick = self._broker, self._broker.kick
        if not getattr(kick, "__module__", "").startswith("taskiq_redis."):
            return []
        if "Stream" in kick.__qualname__:
            cap = ["MAXLEN", "~" if broker.approximate else "=", str(broker.maxlen)]
            return ["XADD", *cap * (broker.maxlen is not None), "*", "data"]
        return ["LPUSH"] if "List" in kick.__qualname__ else []


class _OnRabbitMq(Later):
    is_prompt = True

    def __init__(self, broker: Any) -> None:
        super().__init__(broker)
        self._declared: dict[str, bool] = {}

    async def kick(self, message: BrokerMessage, wait: float) -> None:
        message.labels.pop("delay", None)  # the broker would add it to our wait
        queue = DelayQueue.for_wait(wait, self._broker._exchange.name)
        if not (wait and await self._declare(queue)):
            await super().kick(message, wait)
            return
        exchange = await self._broker.write_channel.get_exchange(queue.name, ensure=False)

        async def publish(message: Any, routing_key: str) -> None:
            message.expiration = wait + 0.001
            await exchange.publish(message, routing_key)

        async def get_exchange(*args: Any, **kwargs: Any) -> Any:
            return SimpleNamespace(publish=publish)

        rerouted = copy.copy(self._broker)  # which encodes and routes as usual
        rerouted.write_channel = SimpleNamespace(get_exchange=get_exchange)
        await rerouted.kick(message)

    async def _declare(self, queue: DelayQueue) -> bool:
        from aiormq.exceptions import ChannelAccessRefused, ChannelPreconditionFailed

        if queue.name not in self._declared:
            try:
                async with self._broker.write_conn.channel() as channel:  # a refusal closes it
                    await channel.declare_exchange(queue.name, "fanout", durable=True)
                    options = {"durable": True, "arguments": queue.arguments}
                    await (await channel.declare_queue(queue.name, **options)).bind(queue.name)
                self._declared[queue.name] = True
            except (ChannelAccessRefused, ChannelPreconditionFailed) as refusal:
                queue.warn_of(refusal)
                self._declared[queue.name] = self.is_prompt = False
        return self._declared[queue.name]
