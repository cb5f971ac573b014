"""Jobs that fail with no decorator running: a worker lacks them, or their retry expires."""

import random
import time
from datetime import timedelta

from .. import _outcomes, _sdk
from .._failure import Failure
from .._log import Shield
from .._settings import settings
from .._waits import Duration, seconds

KEEP_UNKNOWN = timedelta(days=1)
#: The one header that we add: when a worker first met the job without knowing it.
SINCE = "frequent_failure_unknown_since"

FIRST_WAIT = 5.0
LONGEST_WAIT = 180.0
REPORT_AFTER = 15 * 60


class UnknownJobError(Exception):
    __module__ = "frequent_failure"


class JobExpiredError(Exception):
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
        self, name: str, since: float, echo: BaseException, expires_in: float | None = None
    ) -> float | None:
        """The seconds until the job is offered again, or `None` once it is given up and reported.

        `echo` is the runner's own error for such a job. It makes no further event.
        """
        assert self.keep is not None
        age = time.time() - since
        # Uneven, or a worker that polls would always be the first to see the job come due.
        wait = min(max(age / 2, FIRST_WAIT), LONGEST_WAIT) * random.uniform(0.9, 1.1)
        over = age >= self.keep or (expires_in is not None and expires_in <= wait + FIRST_WAIT)
        failure = Failure(UnknownJobError(f"this worker has no job named {name}"), name)
        failure.settled = True
        failure.mark(echo)
        waited = f"has been unknown to its workers for {timedelta(seconds=max(round(age), 0))}"
        with Shield("recording an unknown job"):
            if over:
                _outcomes.report(failure, "gave_up", f"{waited}, and was given up", handled=False)
            elif age >= REPORT_AFTER and settings.ledger.bump(f"unknown {name}", self.keep) == 1:
                _outcomes.report(failure, "still_failing", waited, retry_in=wait)
            else:
                why = f"{waited}, next try in {wait:.0f} s"
                _outcomes.note(failure, "hidden", why, retry_in=wait)
        if self._short_lived and failure.reported:
            _sdk.flush()
        return None if over else wait


def report_expired(name: str, attempts: int) -> None:
    """We kept quiet for a retry, and the runner has now dropped that."""
    error = JobExpiredError("the runner dropped the job's retry before it could run")
    _outcomes.give_up(Failure(error, name, attempt=attempts), handled=False)
