"""Deaths that no rule sees: the runner drops a waiting job, or kills a running one."""

from .._error.failure import Failure
from .._error.marks import mark
from . import outcomes


class JobExpiredError(Exception):
    __module__ = "frequent_failure"


class JobKilledError(Exception):
    __module__ = "frequent_failure"


def report_expired(name: str, attempts: int, id: str | None = None) -> None:
    """We kept quiet for a retry, and the runner has now dropped that."""
    error = JobExpiredError("the runner dropped the job's retry before it could run")
    outcomes.give_up(Failure(error, name, id=id, attempt=attempts), handled=False)


def report_killed(
    name: str, id: str | None, attempt: int, why: str, echo: BaseException | None = None
) -> None:
    """The runner has ended a job for good. Its own error for that, `echo`, makes no other event."""
    error = JobKilledError(f"the job was killed: {why}")
    error.__cause__ = echo
    failure = Failure(error, name, id=id, attempt=attempt)
    outcomes.give_up(failure, handled=False)
    if echo is not None:
        mark(echo, failure)
