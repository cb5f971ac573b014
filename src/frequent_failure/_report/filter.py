"""The decision on each event, shared by `before_send` and the integration."""

from traceback import walk_tb
from typing import TYPE_CHECKING

from .._base.log import ECHO, log, log_and_suppress
from .._base.text import name_of
from .._error.failure import UNDECIDED, Failure, State
from .._error.marks import failure_of, failures_of, mark
from .._error.wrapper import FrequentFailureError, unwrap
from .._sentry import events, sdk
from .._sentry.events import Report
from . import outcomes, safety_net

if TYPE_CHECKING:
    from sentry_sdk.types import Event, Hint


def before_send(event: "Event", hint: "Hint") -> "Event | None":
    """Drop the event of a failure whose job will run again, or that is already reported.

    sentry_sdk.init(dsn, before_send=before_send)
    """
    with log_and_suppress("judging an event"):
        # Our own lines, where warnings are made into events, and a runner's that we answer for.
        if event.get("logger") == log.name or ECHO in (event.get("extra") or ()):
            return None
        error = (hint.get("exc_info") or (None, None))[1]
        if error is None or sdk.OURS in hint:
            return event
        if _answers_for(event, error):
            sdk.allow_again(error)  # it may yet come back unhandled
            sdk.skip_frames(_is_answered_wrapper)
            return None
        events.unwrap_entries(event)
    return event


def _answers_for(event: "Event", error: BaseException) -> bool:
    # Only the outermost exception is judged: a bug raised while handling a failure is a bug.
    is_retry_error = "tenacity.RetryError" in map(name_of, type(error).__mro__)
    failures = _failures(error.__cause__ if is_retry_error else error)
    undecided = [failure for failure in failures if failure.state in UNDECIDED]
    if not undecided:
        answered = (State.REPORTED_EARLY, State.DEAD) if is_retry_error else State
        return any(failure.state in answered for failure in failures)
    run, report = undecided[0].run, None
    if is_retry_error or run is None or run.over:  # or else the job's runner is about to decide
        report = _final_report(event, error, is_retry_error)
    for failure in undecided:
        if report is None:
            hold(failure)
        else:
            safety_net.release(failure)
            outcomes.end(failure, report, send=failure is undecided[0])  # it shows the whole group
    return True


def _is_answered_wrapper(error: BaseException) -> bool:
    return isinstance(error, FrequentFailureError) and bool(_failures(error))


def hold(failure: Failure) -> None:
    """An event for it was dropped before its fate is known."""
    safety_net.hold(failure)
    # A helper's failure is logged by its caller's rule, unless it is captured on the way there.
    if failure.state is State.OPEN and failure.function and failure.run is None:
        outcomes.leave_to_caller(failure)


def _final_report(event: "Event", error: BaseException, is_retry_error: bool) -> Report | None:
    """If the event shows that no further try can be hoped for."""
    handled = events.mechanism_of(event)["handled"]
    if is_retry_error or any(
        frame.f_code.co_name == "reraise" and frame.f_globals.get("__name__") == "tenacity"
        for frame, _ in walk_tb(error.__traceback__)
    ):
        return Report("gave_up", "was given up on by tenacity", 1, handled, error)
    if handled:
        return None
    return Report("unhandled", "failed, and nothing caught it to try again", 1, handled, error)


def _failures(error: BaseException | None) -> list[Failure]:
    if isinstance(error, FrequentFailureError) and failure_of(error) is None:
        mark(error, Failure(unwrap(error), "(unknown job)"))  # a result backend rebuilt it
    return [] if error is None else failures_of(error)
