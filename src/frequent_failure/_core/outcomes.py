"""Records each decision: the failure's state, a log line, the counts, and perhaps a report."""

import logging
import time

from .._base.log import log, log_and_suppress
from .._base.records import Decision, Outcome
from .._base.redaction import scrub
from .._base.text import counted, message_of, name_of, one_line
from .._classify.origin import origin_of
from .._ledger.ledger import Tally
from .._sentry import reports, sdk
from .._sentry.reports import Report
from .._settings import settings
from .failure import Failure, State
from .marks import tell_the_parent_process

_COUNTED_AS_HIDDEN = (State.LEFT_TO_CALLER, State.HIDDEN, State.POSTPONED)
_DEAD = ("gave_up", "unhandled", "unresolved")


def merge(failure: Failure, helpers: list[Failure]) -> None:
    """Take over the helpers' state, so that one failure is retried and reported once."""
    if helpers and all(each.state is State.DEAD for each in helpers):
        failure.state = State.DEAD
    elif any(each.is_exhausted for each in helpers):
        failure.state = State.EXHAUSTED
    for each in helpers:
        if each.error is failure.error:
            failure.cause, failure.was_run = each.cause, each.was_run
        failure.upstream = each.upstream or failure.upstream
        failure.was_captured |= each.was_captured
        each.state = State.MERGED


def note_a_capture(failure: Failure) -> None:
    failure.was_captured = True


def take_owed_event(failures: list[Failure]) -> bool:
    """In a preview: whether the next event about these stands for a report."""
    owed = [failure for failure in failures if failure.is_owed_an_event]
    for failure in owed:
        failure.is_owed_an_event = False
    return bool(owed)


def hide(failure: Failure, wait: float | None, why: str = "", early: bool = False) -> None:
    """Another try follows. An `early` report goes out all the same."""
    failure.state = State.HIDDEN
    if early or failure.attempt == failure.rule.report_after:
        attempts = counted(failure.attempt, "attempt")
        why = why or f"is still failing after {attempts}, and will be tried again"
        report(failure, Report("still_failing", why), wait)
    else:
        record(failure, "hidden", why, wait)


def postpone(failure: Failure, wait: float) -> None:
    failure.state = State.POSTPONED
    name = failure.upstream and failure.upstream.name
    record(
        failure, "postponed", f"waits up to {wait:.0f} s for {name}, and spends no attempt", wait
    )


def leave_to_caller(failure: Failure, warning: str | None = None) -> None:
    """The caller should try again. A `warning` says why that is in doubt."""
    failure.state = State.LEFT_TO_CALLER
    if warning is None:
        record(failure, "hidden")
    elif report(failure, Report("still_failing", warning)):
        failure.state = State.REPORTED_EARLY


def discard(failure: Failure) -> None:
    failure.state = State.DISCARDED
    record(failure, "discarded", "was discarded")


def exhaust(failure: Failure) -> None:
    """A helper gives up. Whether that is reported depends on how its job ends."""
    if failure.state is not State.DEAD:
        failure.state = State.EXHAUSTED


def give_up(
    failure: Failure,
    fault: BaseException | None = None,
    *,
    was_waiting: bool = False,
    handled: bool = True,
    send: bool = True,
) -> None:
    """No try follows. `fault` is what stopped one from being published."""
    why = f"gave up after {counted(failure.attempt, 'attempt')}"
    if was_waiting:  # which spends none
        why, failure.attempt = "gave up waiting", 0
    if fault is not None:
        why += f": its retry could not be published ({name_of(type(fault))}: {message_of(fault)})"
    if failure.state is not State.DEAD:
        end(failure, Report("gave_up", why, handled=handled), send=send)


def end(failure: Failure, details: Report, *, send: bool = True) -> None:
    """The failure is final. Do not `send` one that is expected, or that another report covers."""
    if send:
        report(failure, details)
    else:
        record(failure, details.outcome, details.why)
    failure.state = State.DEAD


def report(failure: Failure, details: Report, retry_in: float | None = None) -> bool:
    """Send a report, unless a flood thins it out, and return whether it went."""
    sent = False
    with log_and_suppress("reporting a failure"):
        sent = bool(reports.send(failure, details))
        failure.is_owed_an_event |= sent and settings.preview
        if details.handled and sdk.in_a_child():
            tell_the_parent_process()
            if sent:
                sdk.outlast_a_pool()
    record(failure, details.outcome, details.why, retry_in, sent, details.calls)
    return sent


def record(
    failure: Failure,
    outcome: Outcome,
    why: str = "",
    retry_in: float | None = None,
    reported: bool = False,
    calls: int = 1,
) -> None:
    """Log, count and tell the listener: once for each decision."""
    # A job is put back unrun thousands of times in an outage, and that is no failure.
    is_routine = outcome == "postponed" and not failure.was_run
    job, cause, message = scrub(failure.job), failure.cause, message_of(failure.error)
    hidden = int(outcome in ("hidden", "still_failing", "postponed") and not reported)
    if outcome in ("gave_up", "unhandled") and failure.state in _COUNTED_AS_HIDDEN:
        hidden = -1  # it was counted as hidden for a retry that never came
    if not why:
        when = "is up to its runner or caller" if retry_in is None else f"in {retry_in:.1f} s"
        why = f"failed on attempt {failure.attempt}, next try {when}"
    with log_and_suppress("logging a decision"):
        named = job if failure.id is None else f"{job}[{failure.id}]"
        level = logging.DEBUG if is_routine else logging.WARNING
        log.log(level, "%s %s: %s: %s", *map(one_line, (named, why, cause, message)))
    if settings.ledger.shared is not None and not is_routine:  # nothing reads them from memory
        with log_and_suppress("counting a decision"):
            counts = hidden, calls * (outcome in _DEAD), int(outcome == "discarded"), int(reported)
            now = time.time()
            settings.ledger.add(Tally(job, cause, *counts, now, now, str(origin_of(failure.error))))
    upstream = failure.upstream.name if failure.upstream else None
    attempts_spent = 0 if outcome == "postponed" else failure.attempt
    facts = attempts_spent, outcome, retry_in, reported, calls, failure.id
    tell(Decision(job, cause, message, *facts, upstream))


def tell(decision: Decision) -> None:
    if settings.on_failure is not None:
        with log_and_suppress("the on_failure listener"):
            settings.on_failure(decision)
