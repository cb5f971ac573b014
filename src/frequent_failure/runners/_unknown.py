"""Jobs that a worker lacks, as in a deploy."""

import random
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from .._base.coroutines import drive
from .._base.records import Duration
from .._base.text import message_of
from .._core import outcomes
from .._core.failure import Failure
from .._core.marks import mark
from .._core.waits import seconds
from .._sentry import sdk
from .._sentry.reports import Report
from .._settings import settings
from ._plumbing.patience import blocking_sleep, persistently_async

Send = Callable[[float], object]

FIRST_WAIT = 5.0
LONGEST_WAIT = 180.0
REPORT_AFTER = 15 * 60


class UnknownJobError(Exception):
    __module__ = "frequent_failure"


class UnknownJobs:
    """What to do with a job that this worker lacks, which in a deploy the next worker will have."""

    #: The default for `keep_unknown`.
    KEEP = timedelta(days=1)
    #: The one header that we add: when a worker first met the job without knowing it.
    SINCE = "frequent_failure_unknown_since"

    def __init__(self, keep: Duration | None, short_lived: bool = False) -> None:
        self.keep = None if keep is None else seconds(keep, "keep_unknown")
        self._short_lived = short_lived
        settings.read_environment()

    def __bool__(self) -> bool:
        return self.keep is not None

    @staticmethod
    def since(header: object) -> float:
        """The time in our header, or now for a job that has none yet."""
        try:
            return min(time.time(), float(header))  # type: ignore[arg-type]
        except TypeError, ValueError:
            return time.time()

    def put_back(
        self, name: str, since: float, error: BaseException, send: Send, **job: Any
    ) -> bool:
        """`put_back_async`, with no event loop."""
        return drive(self.put_back_async(name, since, error, send, sleep=blocking_sleep, **job))

    async def put_back_async(
        self,
        name: str,
        since: float,
        error: BaseException,
        send: Send,
        *,
        expires_in: float | None = None,
        id: str | None = None,
        sleep: Any = None,
    ) -> bool:
        """Have `send(wait)` offer the job again, unless it is given up. Return whether it did.

        `error` is the runner's own error for such a job. It makes no further event. If `send` keeps
        failing, the job is reported and that error is raised.
        """
        assert self.keep is not None
        age = time.time() - since
        # Uneven, or a worker that polls would always be the first to see the job come due.
        wait = min(max(age / 2, FIRST_WAIT), LONGEST_WAIT) * random.uniform(0.9, 1.1)
        failure = Failure(UnknownJobError(f"this worker has no job named {name}"), name, id=id)
        mark(error, failure)
        waited = f"has been unknown to its workers for {timedelta(seconds=max(round(age), 0))}"
        try:
            if age >= self.keep or (expires_in is not None and expires_in <= wait + FIRST_WAIT):
                outcomes.end(failure, Report("gave_up", f"{waited}, and was given up", 1, False))
                return False
            try:
                await persistently_async(lambda: send(wait), sleep)
            except Exception as fault:
                mark(fault, failure)
                why = f"{waited}, and could not be put back ({message_of(fault)})"
                outcomes.end(failure, Report("gave_up", why, 1, False))
                raise
            is_due = age >= REPORT_AFTER
            key = "preview " * settings.preview + f"unknown {name}"
            is_first = is_due and settings.ledger.bump({key: self.keep}) == [1]
            outcomes.hide(failure, wait, f"{waited}, next try in {wait:.0f} s", early=is_first)
            return True
        finally:
            if self._short_lived:
                sdk.flush()
