"""Deaths that no rule sees: the runner drops a waiting job, or kills a running one."""

from collections.abc import Mapping
from typing import Any

from .._base.log import log_and_suppress
from .._error.failure import Failure
from .._report import outcomes
from .._report.settings import settings
from .._rules.rules import REPORT_AFTER, DiscardOn, Rule, implied_transient
from .._storage.ledger import KEEP
from .._upstreams.call import UpstreamCall
from .function import layers_of, rules_of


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
        uses = _upstream_calls(function, args, kwargs)
        is_covered = any(use.answers_for_expiry(failure) for use in uses)
    forget_held(id, function, args, kwargs)
    outcomes.give_up(failure, handled=False, send=not is_covered)


def forget_held(
    id: str | None, function: object, args: tuple[Any, ...] | None, kwargs: Mapping[str, Any] | None
) -> None:
    """The runner has dropped this job, so it waits for its upstreams no more."""
    with log_and_suppress("counting the jobs that wait"):
        for use in _upstream_calls(function, args, kwargs):
            use.has_ended(id)


def _upstream_calls(
    function: object, args: tuple[Any, ...] | None, kwargs: Mapping[str, Any] | None
) -> list[UpstreamCall]:
    layers = layers_of(function)
    return [use for each in layers for use in each.upstream_calls(args, kwargs or {}).values()]


def report_killed(
    name: str,
    id: str | None,
    attempt: int,
    why: str,
    *,
    will_rerun: bool = False,
    function: object = None,
) -> None:
    """A run was ended from outside. If the job `will_rerun`, that is hidden as any failure is, up
    to the `report_after` of its `function`."""
    failure = Failure(killed(why), name, rule_for_a_kill(function), id=id, attempt=attempt)
    if will_rerun:
        outcomes.hide(failure, None)
    else:
        outcomes.give_up(failure, handled=False)


def killed(why: str, cause: BaseException | None = None) -> JobKilledError:
    error = JobKilledError(f"the job was killed: {why}")
    error.__cause__ = cause
    return error


def rule_for_a_kill(function: object) -> Rule:
    """No rule lists it, so it asks for no retry."""
    retrying = (rule for rule in rules_of(function) if not isinstance(rule, DiscardOn))
    return implied_transient(next((rule.report_after for rule in retrying), REPORT_AFTER))


class KilledRuns:
    """Counts them for a runner that hands a killed job out again just as it was. With no ledger,
    each worker counts alone."""

    def __init__(self, delivery: str) -> None:
        self._window = {f"killed {delivery}": KEEP}

    def get(self) -> int:
        return settings.ledger.bump(self._window, 0)[0]

    def set(self, count: int) -> None:
        settings.ledger.bump(self._window, count - self.get())
