"""What each decorator declares, and which errors that matches."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from .._base.log import log_and_suppress
from .._base.records import Job
from .._classify.matchers import ErrorList
from .._classify.root_cause import refuses_retries
from .waits import Backoff

Callback = Callable[[Job, Any], object]
Predicate = Callable[[Any], object]

REPORT_AFTER = 10


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rule:
    decorator: ClassVar[str]

    on: ErrorList
    unless: ErrorList = field(default_factory=lambda: ErrorList(()))
    when: Predicate | None = None
    report_after: int | None = None
    callback: Callback | None = None

    def __post_init__(self) -> None:
        when, callback = self.when, self.callback
        if not self.on:
            raise ValueError(f"{self.decorator} was given an empty list: list at least one error")
        if when is not None and (
            not callable(when) or isinstance(when, type) or inspect.iscoroutinefunction(when)
        ):
            raise TypeError(f"when must be a plain function that takes the error, not {when!r}")
        if callback is not None and not callable(callback):
            raise TypeError(f"a callback must be a function of (job, error), not {callback!r}")
        _check_count("report_after", self.report_after)

    def matches(self, error: BaseException) -> bool:
        with log_and_suppress("matching an error"):
            if error not in self.on or error in self.unless:
                return False
            if refuses_retries(error) and not isinstance(self, DiscardOn):
                return False
            return self.when is None or bool(self.when(error))
        return False


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Transient(Rule):
    decorator = "transient"

    #: It asks for a retry, of a runner that makes none unasked.
    asks: bool = True


class DiscardOn(Rule):
    decorator = "discard_on"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RetryOn(Rule):
    decorator = "retry_on"

    attempts: int | None
    backoff: Backoff
    queue: str | None
    then: str

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_count("attempts", self.attempts)
        if self.then not in ("report", "discard"):
            raise ValueError(f"then must be 'report' or 'discard', not {self.then!r}")
        if self.queue is not None and not (isinstance(self.queue, str) and self.queue):
            raise TypeError(f"queue must be the name of a queue, not {self.queue!r}")

    def retries_after(self, attempt: int) -> bool:
        return self.attempts is None or attempt < self.attempts


def implied_transient(report_after: int | None = REPORT_AFTER) -> Transient:
    """For a failure that has left its own rule behind, in a helper or in another process.
    Only a job's own rule says that it is safe to run twice, so this one asks for no retry."""
    return Transient(on=ErrorList(Exception), report_after=report_after, asks=False)


def _check_count(name: str, value: object) -> None:
    if value is not None and (type(value) is not int or value < 1):
        raise ValueError(f"{name} counts runs: give a whole number from 1, or None, not {value!r}")
