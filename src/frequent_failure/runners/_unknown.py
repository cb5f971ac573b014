"""Jobs that a worker lacks, as in a deploy."""

import random
import time
from datetime import timedelta

from .._base.log import log_and_suppress
from .._error.failure import Failure, State
from .._error.marks import mark
from .._report import outcomes
from .._report.settings import settings
from .._rules.waits import Duration, seconds
from .._sentry import sdk
from .._sentry.events import Report

KEEP_UNKNOWN = timedelta(days=1)
#: The one header that we add: when a worker first met the job without knowing it.
SINCE = "frequent_failure_unknown_since"

FIRST_WAIT = 5.0
LONGEST_WAIT = 180.0
REPORT_AFTER = 15 * 60


class UnknownJobError(Exception):
    __module__ = "frequent_failure"


class UnknownJobs:
    """What to do with a job that this worker lacks, which in a deploy the next worker will have."""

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
        except (TypeError, ValueError):
            return time.time()

    def wait(
        self,
        name: str,
        since: float,
        echo: BaseException,
        expires_in: float | None = None,
        id: str | None = None,
    ) -> float | None:
        """The seconds until the job is offered again, or `None` once it is given up and reported.

        `echo` is the runner's own error for such a job. It makes no further event.
        """
        assert self.keep is not None
        age = time.time() - since
        # Uneven, or a worker that polls would always be the first to see the job come due.
        wait = min(max(age / 2, FIRST_WAIT), LONGEST_WAIT) * random.uniform(0.9, 1.1)
        over = age >= self.keep or (expires_in is not None and expires_in <= wait + FIRST_WAIT)
        error = UnknownJobError(f"this worker has no job named {name}")
        failure = Failure(error, name, id=id, state=State.HIDDEN)
        mark(echo, failure)
        waited = f"has been unknown to its workers for {timedelta(seconds=max(round(age), 0))}"
        with log_and_suppress("recording an unknown job"):
            if over:
                outcomes.end(failure, Report("gave_up", f"{waited}, and was given up", 1, False))
            elif age >= REPORT_AFTER and settings.ledger.bump({f"unknown {name}": self.keep}) == [
                1
            ]:
                outcomes.report(failure, Report("still_failing", waited), wait)
            else:
                outcomes.hide(failure, wait, f"{waited}, next try in {wait:.0f} s")
        if self._short_lived:
            sdk.flush()
        return None if over else wait
