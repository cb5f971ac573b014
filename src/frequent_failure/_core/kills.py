"""A job that is ended from outside, as by a time limit or a deploy."""

from .failure import Failure
from .function import rules_of
from .rules import REPORT_AFTER, DiscardOn, implied_transient


class JobKilledError(Exception):
    __module__ = "frequent_failure"


def failure_by_a_kill(
    name: str, id: str | None, why: str, function: object, cause: BaseException | None = None
) -> Failure:
    """No rule matches it, so it asks for no retry. The job's rule still says when to warn."""
    error = JobKilledError(f"the job was killed: {why}")
    error.__cause__ = cause
    limits = (rule.report_after for rule in rules_of(function) if not isinstance(rule, DiscardOn))
    return Failure(error, name, implied_transient(next(limits, REPORT_AFTER)), id=id)
