"""Deaths that no rule sees: the runner drops a waiting job, or kills a running one."""

from collections.abc import Mapping
from typing import Any

from .._base.log import log_and_suppress
from .._error.failure import Failure
from .._error.marks import mark
from .._report import outcomes
from .function import layers_of


class JobExpiredError(Exception):
    __module__ = "frequent_failure"


class JobKilledError(Exception):
    __module__ = "frequent_failure"


def report_expired(
    name: str,
    attempts: int,
    id: str | None = None,
    function: object = None,
    args: tuple[Any, ...] | None = None,
    kwargs: Mapping[str, Any] | None = None,
) -> None:
    """We kept quiet for a retry, and the runner has now dropped that.

    The job's function and arguments lead to its upstream, whose alert may stand for this report.
    """
    error = JobExpiredError("the runner dropped the job's retry before it could run")
    failure, is_covered = Failure(error, name, id=id, attempt=attempts), False
    with log_and_suppress("asking after an upstream"):
        is_covered = any(
            use.answers_for_expiry(failure)
            for layer in layers_of(function)
            for use in layer.upstream_calls(args, kwargs or {}).values()
        )
    outcomes.give_up(failure, handled=False, send=not is_covered)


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
