"""The decision on each event, shared by `before_send` and the integration."""

import json
import sys
from typing import TYPE_CHECKING

from .._base.log import ECHO, log, log_and_suppress_all
from .._base.text import name_of
from .._error.failure import UNDECIDED, Failure, State, UpstreamDownError
from .._error.marks import failure_of, failures_of, mark
from .._error.wrapper import FrequentFailureError, unwrap
from .._sentry import events, sdk
from .._sentry.events import Report
from . import deferred, outcomes, preview, safety_net
from .scope import current, run_around
from .settings import settings

if TYPE_CHECKING:
    from sentry_sdk.types import Event, Hint


def before_send(event: Event, hint: Hint) -> Event | None:
    """Drop the event of a failure whose job will run again, or that is already reported.

    sentry_sdk.init(dsn, before_send=before_send)
    """
    return judge(event, hint, is_processed=True)


def judge(event: Event, hint: Hint, is_processed: bool) -> Event | None:
    __tracebackhide__ = True
    with log_and_suppress_all("judging an event"):
        if sdk.OURS in hint or event.get("type") not in (None, "error"):
            return event
        if settings.preview:  # with both hooks, it would be counted twice
            hint[sdk.OURS] = True
        if event.get("logger") == log.name:  # our own line, where warnings are made into events
            return None
        if ECHO in (event.get("extra") or ()):  # a runner's line that we answer for
            return preview.label(event, is_hidden=True)
        attached = (hint.get("exc_info") or (None, None))[1]
        if (error := _quoted_error(event, hint) if attached is None else attached) is None:
            return preview.label(event, is_hidden=False)
        if isinstance(error, UpstreamDownError) and settings.preview:  # it is of our making
            return None
        is_answered = _answers_for(event, error)
        if is_answered and not settings.preview:
            sdk.allow_again(error)  # it may yet come back unhandled
            sdk.skip_frames(_is_answered_wrapper)
            return None
        events.unwrap_entries(event)
        failures = _failures(error) if is_answered else []
        if not is_answered:
            waits_in = deferred.listener(current.get(), error)
        else:  # a preview's tag depends on the decision, which the run may have yet to make
            waits_in = run_around(current.get())
        if waits_in:
            is_unique = attached is not None and not is_answered and sdk.has_integration("dedupe")
            send = sdk.sender(event, hint, is_processed)
            waiting = deferred.Deferred(unwrap(error), send, is_unique=is_unique, event=event)
            if deferred.add(waits_in, waiting._replace(failure=failures[0] if failures else None)):
                return None
        if is_answered:
            return preview.label_for(event, failures)
        return preview.label(event, is_hidden=False)
    return event


def _quoted_error(event: Event, hint: Hint) -> BaseException | None:
    """The error that is being handled, if this message quotes it, in plain text or in JSON."""
    if (error := sys.exc_info()[1]) is None:
        return None
    record = hint.get("log_record")
    said = record.getMessage() if record else f"{event.get('message')} {event.get('logentry')}"
    for each in (error, unwrap(error)):
        quote = (str(each).strip() or type(each).__name__).splitlines()[0][:200]
        if any(form in said for form in (quote, json.dumps(quote)[1:-1], repr(quote)[1:-1])):
            return error
    return error if repr(error) in said else None


def _answers_for(event: Event, error: BaseException) -> bool:
    # Only the outermost exception is judged: a bug raised while handling a failure is a bug.
    is_retry_error = "tenacity.RetryError" in map(name_of, type(error).__mro__)
    failures = _failures(error.__cause__ if is_retry_error else error)
    undecided = [failure for failure in failures if failure.state in UNDECIDED]
    if not undecided:
        answered = (State.REPORTED_EARLY, State.DEAD) if is_retry_error else State
        return any(failure.state in answered for failure in failures)
    run, report = undecided[0].run, None
    if is_retry_error or run is None or run.over:  # or else the job's runner is about to decide
        report = _final_report(event, error, undecided[0], is_retry_error)
    for failure in undecided:
        if report is None:
            hold(failure)
        else:
            safety_net.release(failure)
            outcomes.end(failure, report, send=failure is undecided[0])  # it shows the whole group
    return True


def _is_answered_wrapper(error: BaseException) -> bool:
    is_wrapper = isinstance(error, FrequentFailureError)
    return is_wrapper and not settings.preview and bool(_failures(error))


def hold(failure: Failure) -> None:
    """An event for it was dropped before its fate is known."""
    failure.was_captured = True
    safety_net.hold(failure)
    # A helper's failure is logged by its caller's rule, unless it is captured on the way there.
    if failure.state is State.OPEN and failure.function and failure.run is None:
        outcomes.leave_to_caller(failure)


def _final_report(
    event: Event, error: BaseException, failure: Failure, is_retry_error: bool
) -> Report | None:
    """If the event shows that no further try can be hoped for."""
    mechanism = events.mechanism_of(event)
    # AsyncioIntegration calls every task's error unhandled, though its awaiter may catch it.
    handled = mechanism["handled"] or mechanism["type"] == "asyncio"
    if is_retry_error or any(
        frame.f_code.co_name == "reraise" and frame.f_globals.get("__name__") == "tenacity"
        for frame in failure.frames_since(error)
    ):
        return Report("gave_up", "was given up on by tenacity", 1, handled, error)
    if handled:
        return None
    return Report("unhandled", "failed, and nothing caught it to try again", 1, handled, error)


def _failures(error: BaseException | None) -> list[Failure]:
    if isinstance(error, FrequentFailureError) and failure_of(error) is None:
        mark(error, Failure(unwrap(error), "(unknown job)"))  # a result backend rebuilt it
    # A cached future may raise what an earlier job met, or what a helper's caller took over.
    run = run_around(current.get())
    found = [] if error is None else failures_of(error, run.since if run else None)
    return [] if any(failure.state is State.MERGED for failure in found) else found
