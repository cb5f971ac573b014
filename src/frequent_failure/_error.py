"""The wrapper around a transient error."""

from typing import Any

from ._failure import Failure, failure_of
from ._text import message_of, traceback_of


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
        self.__traceback__ = cause.__traceback__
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
