"""The decision on each event, shared by `before_send` and the integration."""

from functools import lru_cache
from traceback import walk_tb
from typing import TYPE_CHECKING

from . import _events, _outcomes, _sdk
from ._error import FrequentFailureError, unwrap
from ._failure import Failure, failure_of, failures_of, was_reported_elsewhere
from ._log import ECHO, Shield, log
from ._records import Outcome
from ._safety_net import Watch

if TYPE_CHECKING:
    from sentry_sdk.types import Event, Hint


def before_send(event: "Event", hint: "Hint") -> "Event | None":
    """Drop the event of a failure whose job will run again, or that is already reported.

    sentry_sdk.init(dsn, before_send=before_send)
    """
    with Shield("judging an event"):
        if unless_our_log_line(event) is None:
            return None
        if exc_info := hint.get("exc_info"):
            return judge(event, exc_info[1])
    return event


def unless_our_log_line(event: "Event", hint: object = None) -> "Event | None":
    """Our own lines, where warnings are made into events, and a runner's that we answer for."""
    is_ours = event.get("logger") == log.name or ECHO in (event.get("extra") or ())
    return None if is_ours else event


def judge(event: "Event", error: BaseException | None) -> "Event | None":
    with Shield("judging an event"):
        is_report = _events.OUTCOME_TAG in (event.get("tags") or ())
        if error is not None and not is_report and not _keep(event, error):
            _sdk.allow_again(error)  # it may yet come back unhandled
            return None
    return event


def _keep(event: "Event", error: BaseException) -> bool:
    # Only the outermost exception is judged: a bug raised while handling a failure is a bug.
    gave_up = _is_retry_error(error)
    failures = _failures(error.__cause__ if gave_up else error)
    if not failures:
        if was_reported_elsewhere(error):
            return False
        _events.add_causes(event, error)
        return True
    undecided = [failure for failure in failures if not failure.settled]
    if not undecided:
        return gave_up and not any(failure.reported for failure in failures)
    first = undecided[0]
    if first.watch is not None and first.watch.in_run and not gave_up:
        reason = None  # the job's runner is about to decide
    else:
        reason = _reason(event, error, first, gave_up)
    if reason is None:
        for failure in undecided:
            _hold(failure)
        return False
    for failure in undecided:
        failure.spent = True
    for other in undecided[1:]:  # the rest of a group, which the one event shows too
        _outcomes.report_with_another(other, *reason)
    return _outcomes.report(first, *reason, event=(event, error))


def _hold(failure: Failure) -> None:
    (failure.watch or _watch_from_afar(failure.job)).hold(failure)
    # A helper's failure is logged by its caller's rule, unless it is captured on the way there.
    if failure.watch and not (failure.watch.in_run or failure.counted):
        _outcomes.note(failure, "hidden")


def _reason(
    event: "Event", error: BaseException, failure: Failure, gave_up: bool
) -> tuple[Outcome, str] | None:
    """Why no further try can be hoped for."""
    if gave_up or any(
        frame.f_code.co_name == "reraise" and frame.f_globals.get("__name__") == "tenacity"
        for frame, _ in walk_tb(error.__traceback__)
    ):
        return "gave_up", "was given up on by tenacity"
    if failure.loud or not _events.mechanism_of(event)["handled"]:
        return "unhandled", "failed, and nothing caught the failure to try again"
    return None


def _is_retry_error(error: BaseException) -> bool:
    return any(
        (base.__module__, base.__name__) == ("tenacity", "RetryError")
        for base in type(error).__mro__
    )


def _failures(error: BaseException | None) -> list[Failure]:
    if isinstance(error, FrequentFailureError) and failure_of(error) is None:
        Failure(unwrap(error), "(unknown job)").mark(error)  # made by hand or by a result backend
    return [] if error is None else failures_of(error)


@lru_cache(maxsize=256)
def _watch_from_afar(job: str) -> Watch:
    return Watch(None)
