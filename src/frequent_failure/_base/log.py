"""Our logger, and the way that our own faults are kept from the job."""

import logging
from contextlib import suppress
from types import TracebackType

from .text import traceback_of

# Every line is a warning: seen with no logging set up, and below the level of a Sentry event.
log = logging.getLogger("frequent_failure")

ECHO = "frequent_failure_echo"


def mark_as_echo(record: logging.LogRecord) -> bool:
    """A filter for a runner's line about a failure that we answer for: logged, but no event."""
    setattr(record, ECHO, True)
    return True


class log_and_suppress:
    """Whatever goes wrong in this `with` block is logged, and goes no further."""

    __slots__ = ("_what",)

    def __init__(self, what: str) -> None:
        self._what = what

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if not isinstance(error, Exception):
            return False
        # Not `exc_info`, which would print the job's own error with its URL secrets.
        with suppress(Exception):  # a logging filter may be the very thing that fails
            log.warning("%s failed\n%s", self._what, traceback_of(error))
        return True
