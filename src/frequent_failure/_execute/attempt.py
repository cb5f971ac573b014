"""`attempt`: any loop as a known runner."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from .._report.scope import Scope, current
from .function import DecoratedFunction
from .run import Run
from .supervision import supervise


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


class _Loop(Scope):
    def __init__(self, number: int, of: int | None) -> None:
        self.number, self.of = number, of

    def __enter__(self) -> None:
        self.outer, self.adopts, self.over = current.get(), True, False
        current.set(self)

    def __exit__(self, *_: object) -> None:
        self.adopts, self.over = False, True  # for a task that was started here, and lives on
        current.set(self.outer)

    def adopt(self, function: DecoratedFunction) -> Callable[..., Any]:
        """The outermost decorated call is the job. What it calls sees its run, not this loop."""

        def start(*args: Any, **kwargs: Any) -> Run:
            run = _Attempt(function.wrapper, function.name, None, args, kwargs)
            run.number, run.max_attempts = self.number, self.of
            return run

        return supervise(function.wrapper, start)


class _Attempt(Run):
    number: int

    def count(self) -> int:
        return self.number

    def leave(self, error: BaseException, ask: bool) -> BaseException:
        return error
