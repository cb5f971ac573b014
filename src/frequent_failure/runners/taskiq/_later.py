"""Runs a Taskiq message later, which most of its brokers cannot do by themselves."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from taskiq import BrokerMessage


class Later:
    """Waits on the event loop, and sends the message at once if the worker stops."""

    #: The broker has the message as soon as `kick` is called.
    is_prompt = False
    can_wake = False
    redis_pool: Any = None

    def __init__(self, broker: Any) -> None:
        self._broker = broker
        self._tasks: set[asyncio.Task[Any]] = set()
        self._stopping = asyncio.Event()

    async def kick(self, message: BrokerMessage, wait: float, held_for: str | None = None) -> None:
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
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _pause(self, seconds: float) -> None:
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)

    async def _send_when_due(self, stopping: asyncio.Event) -> None:
        pass
