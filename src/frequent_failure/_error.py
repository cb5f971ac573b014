"""The wrapper around a transient error."""

from types import TracebackType
from typing import Any

from ._chains import traceback_entries
from ._failure import Failure, failure_of
from ._plugins import package_of
from ._text import message_of, traceback_of

_SHORT = 10


class CauseAsText(Exception):
    """Stands in for a cause that stayed behind in another process, or that Sentry cannot read."""


class FrequentFailureError(Exception):
    """A transient error after which the job should run again. `__cause__` is the original."""

    __module__ = "frequent_failure"

    #: The seconds that `retry_on` would wait before the next try.
    retry_in: float | None = None

    def __init__(self, cause: BaseException | str = "") -> None:
        if not isinstance(cause, BaseException):  # a result backend rebuilds it from its text
            super().__init__(cause)
            return
        super().__init__(f"FrequentFailureError({type(cause).__name__}) - {message_of(cause)}")
        self.__cause__ = cause
        self.__traceback__ = _abridged(cause)
        # Sentry builds frames for a whole chain before any hook can drop the event, but follows
        # `__cause__` only when this is true. Python prints the cause either way.
        self.__suppress_context__ = False

    def __reduce__(self) -> tuple[Any, ...]:
        # The cause goes as text: many real ones cannot be pickled, and some hold credentials.
        cause, failure = self.__cause__, failure_of(self)
        text = None
        if cause is not None:
            text = str(cause) if isinstance(cause, CauseAsText) else traceback_of(cause)
        facts = failure and (failure.job, failure.cause, failure.attempt, failure.settled)
        return _restore, (type(self), str(self), text, facts), {"retry_in": self.retry_in}


def _abridged(cause: BaseException) -> TracebackType | None:
    """Sentry builds every frame of an event that is about to be dropped, so a long traceback
    keeps only the job's line and the last line in each package. The cause has all of them."""
    entries = traceback_entries(cause)
    if len(entries) <= _SHORT:
        return cause.__traceback__
    traceback: TracebackType | None = None
    package: str | None = None
    for place, entry in reversed(list(enumerate(entries))):
        later, package = package, package_of(entry.tb_frame.f_globals.get("__name__"))
        if package != later or place < 2:  # our own wrapper comes before the job
            traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def _restore(
    kind: type[FrequentFailureError],
    message: str,
    cause: str | None,
    facts: tuple[str, str, int, bool] | None,
) -> FrequentFailureError:
    error = kind(message)
    if cause is not None:
        error.__cause__ = CauseAsText(cause)
    if facts is not None:
        job, name, attempt, settled = facts
        Failure(error, job, cause=name, attempt=attempt, settled=settled).mark(error)
    return error


def wrap(failure: Failure, retry_in: float | None = None) -> FrequentFailureError:
    error = failure.error
    wrapper = error if isinstance(error, FrequentFailureError) else FrequentFailureError(error)
    wrapper.retry_in = retry_in
    failure.mark(wrapper)
    return wrapper


def unwrap(error: BaseException) -> BaseException:
    """The original inside a wrapper, or else the error itself."""
    if not isinstance(error, FrequentFailureError):
        return error
    if failure := failure_of(error):
        return failure.error
    return error if error.__cause__ is None else error.__cause__
