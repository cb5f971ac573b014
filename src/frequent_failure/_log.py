"""Our logger, and the guard that keeps our faults away from the job."""

import logging
from types import TracebackType

from ._text import traceback_of

# Every line is a warning: seen with no logging set up, and below the level of a Sentry event.
log = logging.getLogger("frequent_failure")


class Shield:
    """Logs and swallows whatever goes wrong in a `with` block."""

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
        log.warning("%s failed\n%s", self._what, traceback_of(error))
        return True
