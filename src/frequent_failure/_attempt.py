"""`attempt`: any loop as a known runner."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from ._error import FrequentFailureError
from ._guard import Guard
from ._run import Run, current, supervise


def attempt(number: int | str, of: int | str | None) -> AbstractContextManager[None]:
    """Say that decorated jobs called in this block are on run `number` of `of`, counting from 1.

        with attempt(message["Attributes"]["ApproximateReceiveCount"], of=5):
            deliver(message)

    Before the last run a listed error comes out as a quiet `FrequentFailureError`. On the last it
    comes out as itself, and is reported. `of=None` means that the loop never gives up.
    """
    return _Loop(_count("number", number), None if of is None else _count("of", of))


def _count(name: str, value: int | str) -> int:
    # Queues and environments hand their counters over as text.
    if not str(value).strip().isdecimal() or int(value) < 1:
        raise ValueError(f"attempt's {name} counts runs from 1, so it cannot be {value!r}")
    return int(value)


class _Loop:
    adopts, over, watches = False, True, None

    def __init__(self, number: int, of: int | None) -> None:
        self.number = number
        self.goes_on = of is None or number < of

    def __enter__(self) -> None:
        self._outer, self.adopts = current.get(), True
        current.set(self)

    def __exit__(self, *_: object) -> None:
        self.adopts = False  # for a task that was started here, and lives on
        current.set(self._outer)

    def adopt(self, guard: Guard) -> Callable[..., Any]:
        """The outermost decorated call is the job. What it calls sees its `Run`, not this loop."""
        return supervise(guard.wrapper, lambda *args, **kwargs: _Turn(self, guard, args, kwargs))


class _Turn(Run):
    def __init__(
        self, loop: _Loop, guard: Guard, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        super().__init__(guard.wrapper, guard.name, None, args, kwargs)
        self._loop = loop

    async def count(self) -> int:
        return self._loop.number

    async def retry(
        self, error: FrequentFailureError, wait: float, queue: str | None
    ) -> BaseException | None:
        return await self.leave(error, ask=True)

    async def leave(self, error: FrequentFailureError, ask: bool) -> BaseException | None:
        return error if self._loop.goes_on else None
