"""Our logger, and the way that our own faults are kept from the job."""

import logging
from contextlib import suppress
from types import TracebackType

from .text import traceback_of
from .time_limits import are_swallowed, is_fault

# Every line is a warning: seen with no logging set up, and below the level of a Sentry event.
log = logging.getLogger("frequent_failure")

#: The attribute of a log record that must make no event.
DUPLICATE = "frequent_failure_echo"


def mark_as_echo(record: logging.LogRecord) -> bool:
    """A filter for a runner's line about a failure that we answer for: logged, but no event."""
    setattr(record, DUPLICATE, True)
    return True


class log_and_suppress:
    """Whatever goes wrong in this `with` block is logged and goes no further, but a time limit."""

    __slots__ = ("_what",)

    def __init__(self, what: str) -> None:
        self._what = what

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if error is None or not is_fault(error):
            return False
        # Not `exc_info`, which would print the job's own error with its URL secrets.
        with suppress(Exception):  # a logging filter may be the very thing that fails
            log.warning("%s failed\n%s", self._what, traceback_of(error))
        return True


class log_and_suppress_all(log_and_suppress):
    """Time limits too, here and in the blocks inside. It is for when the job's code has ended, and
    for Sentry's hooks, where raising would only lose the event."""

    __slots__ = ("_token",)

    def __enter__(self) -> None:
        self._token = are_swallowed.set(True)

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        try:
            return super().__exit__(kind, error, traceback)
        finally:
            with suppress(ValueError):  # an abandoned coroutine ends in another context
                are_swallowed.reset(self._token)
