"""`attempt`: any loop as a known runner."""

from collections.abc import Callable
from typing import Any, cast

from .._base.log import log_and_suppress
from .function import DecoratedFunction, layers_of
from .run import Run
from .scope import NO_FOLLOWERS, Scope, current
from .supervision import supervise

Count = int | str | Callable[..., int | str]


def attempt(number: Count, of: Count | None) -> _Loop:
    """Say that decorated jobs called in this block are on run `number` of `of`, counting from 1.

        with attempt(message["Attributes"]["ApproximateReceiveCount"], of=5):
            deliver(message)

    Above a job's rules it is a decorator, and a count may be a function of the job's arguments:

        @attempt(lambda context: context.job.attempts + 1, of=5)
        @transient
        def deliver(context): ...

    Before the last run a listed error comes out as a quiet `FrequentFailureError`. On the last it
    comes out as itself, and is reported. `of=None` means that the loop never gives up.
    """
    for name, value in ("number", number), ("of", of):
        if not (callable(value) or (name, value) == ("of", None)):
            _count(name, value)
    return _Loop(number, of)


def _count(name: str, value: Any) -> int:
    # Queues and environments hand their counters over as text.
    if not str(value).strip().isdecimal() or int(value) < 1:
        raise ValueError(f"attempt's {name} counts runs from 1, so it cannot be {value!r}")
    return int(value)


class _Loop(Scope):
    def __init__(self, number: Count, of: Count | None) -> None:
        self.counts, self.followers = (number, of), NO_FOLLOWERS

    def __enter__(self) -> None:
        if any(map(callable, self.counts)):
            raise TypeError("attempt takes a function only as a decorator: pass the number here")
        self.outer, self.starts_jobs, self.is_over = current.get(), True, False
        current.set(self)

    def __exit__(self, *_: object) -> None:
        self.starts_jobs, self.is_over = False, True  # for a task that began here and lives on
        current.set(self.outer)

    def __call__[F: Callable[..., Any]](self, function: F) -> F:
        if (layer := next(layers_of(function), None)) is None:
            raise TypeError("@attempt goes above a rule, such as @transient")
        return cast(F, self._supervise(function, layer.name))

    def as_a_job(self, function: DecoratedFunction) -> Callable[..., Any]:
        """The outermost decorated call is the job. What it calls sees its run, not this loop."""
        return self._supervise(function.wrapper, function.name)

    def _supervise(self, function: Callable[..., Any], name: str) -> Callable[..., Any]:
        def start(*args: Any, **kwargs: Any) -> Run | None:
            with log_and_suppress("reading attempt's counts"):  # it is then a plain call
                number, of = (n(*args, **kwargs) if callable(n) else n for n in self.counts)
                run = _Attempt(function, name, None, args, kwargs)
                run.number = _count("number", number)
                run.max_attempts = None if of is None else _count("of", of)
                return run
            return None

        return supervise(function, start)


class _Attempt(Run):
    number: int

    def count(self) -> int:
        return self.number

    def leave(self, error: BaseException, ask: bool) -> BaseException:
        return error
