"""Lets one coroutine hold the logic for functions and coroutine functions alike.

For a plain function that coroutine never suspends, so `drive` can run it with no event loop.
"""

from collections.abc import Awaitable, Coroutine
from contextvars import copy_context
from typing import Any, NoReturn
lazy import asyncio
lazy from concurrent.futures import ThreadPoolExecutor

#: What a function returns, whether it was written with `def` or `async def`.
type MaybeAwaitable[T] = T | Awaitable[T]


async def result_of[T](returned: MaybeAwaitable[T]) -> T:
    return await returned if isinstance(returned, Awaitable) else returned


def drive[T](coroutine: Coroutine[Any, Any, T]) -> T:
    __tracebackhide__ = True
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    coroutine.close()
    raise RuntimeError("a job that is not a coroutine cannot wait on an event loop")


def block_on(awaitable: Awaitable[Any]) -> None:
    """Run on a loop and thread of its own, since this thread may be running a loop already."""

    async def main() -> None:
        await awaitable

    with ThreadPoolExecutor(1) as pool:
        pool.submit(copy_context().run, asyncio.run, main()).result()


def throw(error: BaseException) -> NoReturn:
    """Raise `error` with its `__context__` intact, even if the caller is in an `except` block."""
    __tracebackhide__ = True
    context = error.__context__
    try:
        raise error
    finally:
        # Not an assignment, which a frozen dataclass would refuse.
        BaseException.__setattr__(error, "__context__", context)
