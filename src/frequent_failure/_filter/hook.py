"""The decision on each event, shared by `before_send` and the integration."""

import json
import sys
from typing import TYPE_CHECKING

from .._base.log import DUPLICATE, log, log_and_suppress_all
from .._core.failure import UNDECIDED, Failure, State
from .._core.marks import failure_of, failures_of, mark
from .._core.scope import current
from .._core.supervision import Supervision
from .._core.wrapper import FrequentFailureError, unwrap
from .._safety_net import captured
from .._sentry import reports, sdk
from .._settings import settings
from . import check_ins, waiting
from .labels import label, label_for

if TYPE_CHECKING:
    from sentry_sdk.types import Event, Hint

sdk.on_failed_check_in.append(check_ins.take_over)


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
        if DUPLICATE in (event.get("extra") or ()):
            return label(event, is_hidden=True)
        attached = (hint.get("exc_info") or (None, None))[1]
        if (error := _quoted_error(event, hint) if attached is None else attached) is None:
            return label(event, is_hidden=False)
        if settings.preview and (failure := failure_of(error)) and not failure.was_run:
            return None  # it is of our making
        is_answered = _answers_for(event, error)
        if is_answered and not settings.preview:
            sdk.allow_again(error)  # it may yet come back unhandled
            sdk.skip_frames(_is_answered_wrapper)
            return None
        reports.unwrap_entries(event)
        failures = _failures(error) if is_answered else []
        # A preview's tag depends on the decision, which the run may have yet to make.
        scope = Supervision.current() if is_answered else waiting.scope_for(current.get(), error)
        if scope is not None:
            is_unique = attached is not None and not is_answered and sdk.has_integration("dedupe")
            send = sdk.sender(event, hint, is_processed)
            kept = waiting.WaitingEvent(unwrap(error), send, is_unique=is_unique, event=event)
            if waiting.add(scope, kept._replace(failure=failures[0] if failures else None)):
                return None
        return label_for(event, failures) if is_answered else label(event, is_hidden=False)
    return event


def _answers_for(event: Event, error: BaseException) -> bool:
    """Whether this is a failure of ours, so that we report it if anything does."""
    # Only the outermost exception is judged: a bug raised while handling a failure is a bug.
    is_retry_error = captured.is_retry_error(error)
    failures = _failures(error.__cause__ if is_retry_error else error)
    if undecided := [failure for failure in failures if failure.state in UNDECIDED]:
        captured.answer_for(undecided, event, error)
        return True
    answered = (State.REPORTED_EARLY, State.DEAD) if is_retry_error else State
    return any(failure.state in answered for failure in failures)


def _failures(error: BaseException | None) -> list[Failure]:
    if isinstance(error, FrequentFailureError) and failure_of(error) is None:
        mark(error, Failure(unwrap(error), "(unknown job)"))  # a result backend rebuilt it
    # A cached future may raise what an earlier job met, or what a helper's caller took over.
    run = Supervision.current()
    found = [] if error is None else failures_of(error, run.since if run else None)
    return [] if any(failure.state is State.MERGED for failure in found) else found


def _is_answered_wrapper(error: BaseException) -> bool:
    is_wrapper = isinstance(error, FrequentFailureError)
    return is_wrapper and not settings.preview and bool(_failures(error))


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
