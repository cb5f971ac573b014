"""Tries a broker for a while, when the worker holds a job's only copy."""

import time
from collections.abc import Callable
from typing import Any

lazy from tenacity import AsyncRetrying, stop_after_delay, wait_fixed

from ..._base.coroutines import drive, result_of

#: In seconds.
PATIENCE = 10


async def persistently_async(send: Callable[[], Any], sleep: Any = None) -> Any:
    retrying = AsyncRetrying(stop=stop_after_delay(PATIENCE), wait=wait_fixed(0.5), reraise=True)
    async for attempt in retrying.copy(sleep=sleep) if sleep else retrying:
        with attempt:
            return await result_of(send())


async def blocking_sleep(seconds: float) -> None:
    time.sleep(seconds)


def persistently(send: Callable[[], object]) -> Any:
    """Call `send` until it works, and after `PATIENCE` raise its error."""
    return drive(persistently_async(send, blocking_sleep))
