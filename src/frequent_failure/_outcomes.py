"""What is done about a decision: the log line, the counts, the report, the callbacks."""

import inspect
import time
from typing import TYPE_CHECKING

from . import _events
from ._coroutines import Blocker
from ._failure import Failure
from ._log import Shield, log
from ._records import HOUR, Decision, Job, Outcome, Tally
from ._settings import settings
from ._text import message_of, name_of, one_line, scrub

if TYPE_CHECKING:
    from sentry_sdk.types import Event

_DEAD = ("gave_up", "unhandled", "unresolved")


def hide(failure: Failure, wait: float | None) -> None:
    """Another try follows."""
    failure.settled = True
    if failure.attempt == failure.rule.report_after:
        why = f"is still failing after {_attempts(failure)}, and will be tried again"
        report(failure, "still_failing", why, retry_in=wait)
    else:
        note(failure, "hidden", retry_in=wait)


def discard(failure: Failure) -> None:
    failure.settled = True
    note(failure, "discarded", "was discarded")


def give_up(failure: Failure, fault: BaseException | None = None, handled: bool = True) -> None:
    """No try follows. `fault` is what stopped one from being published."""
    already = failure.reported and failure.spent
    failure.spent = failure.settled = True
    if already:
        return
    why = f"gave up after {_attempts(failure)}"
    if fault is not None:
        why += f": its retry could not be published ({name_of(type(fault))}: {message_of(fault)})"
    report(failure, "gave_up", why, handled=handled)


async def call_back(failure: Failure, block: Blocker) -> None:
    if (callback := failure.rule.callback) is None:
        return
    with Shield(f"the callback of {failure.rule.verb} on {failure.job}"):
        job = Job(failure.job, failure.id, failure.args, failure.kwargs, failure.attempt)
        result = callback(job, failure.error)
        if inspect.isawaitable(result):
            _ = block(result) if block else await result


def report(
    failure: Failure,
    outcome: Outcome,
    why: str,
    *,
    count: int = 1,
    retry_in: float | None = None,
    handled: bool = True,
    event: "tuple[Event, BaseException] | None" = None,
) -> bool:
    """Send a report, unless a flood thins it out. Given an `event` that is already on its way,
    make that the report instead, and return whether it should go on."""
    sent = False
    with Shield("reporting a failure"):
        if failure.watch is not None and outcome != "unresolved":
            failure.watch.release(failure)
        number = settings.ledger.bump(f"{failure.job} {failure.cause}", HOUR)
        if not settings.thin or _passes(number):
            details = _events.Report(failure, outcome, why, count, number)
            if event is None:
                sent = _events.send(details, handled)
            else:
                sent = True
                _events.convert(*event, details)
        failure.settled |= sent or outcome in _DEAD
        failure.reported = True
    note(failure, outcome, why, retry_in=retry_in, reported=sent, count=count)
    return sent


def report_with_another(failure: Failure, outcome: Outcome, why: str) -> None:
    """Count a failure that another's report covers."""
    if failure.watch is not None:
        failure.watch.release(failure)
    failure.settled = failure.reported = True
    note(failure, outcome, why)


def _passes(number: int) -> bool:
    """The first ten in an hour, then the 30th, 100th, 300th, 1,000th and so on."""
    return number <= _events.IN_FULL or str(number).rstrip("0") in ("1", "3")


def note(
    failure: Failure,
    outcome: Outcome,
    why: str = "",
    *,
    retry_in: float | None = None,
    reported: bool = False,
    count: int = 1,
) -> None:
    """Log, count and tell the listener: once for each decision."""
    job, cause, message = scrub(failure.job), failure.cause, message_of(failure.error)
    hidden = int(outcome in ("hidden", "still_failing") and not reported)
    if outcome in ("gave_up", "unhandled") and failure.counted and failure.watch:
        hidden = -1  # it was counted as hidden while its fate was unknown
    failure.counted = hidden > 0
    if not why:
        when = "is up to its runner or caller" if retry_in is None else f"in {retry_in:.1f} s"
        why = f"failed on attempt {failure.attempt}, next try {when}"
    with Shield("logging a decision"):
        log.warning("%s %s: %s: %s", *map(one_line, (job, why, cause, message)))
    with Shield("counting a decision"):
        now, dead, discarded = time.time(), count * (outcome in _DEAD), outcome == "discarded"
        settings.ledger.add(
            Tally(job, cause, hidden, dead, int(discarded), int(reported), now, now, message)
        )
    if settings.on_failure is not None:
        with Shield("the on_failure listener"):
            settings.on_failure(
                Decision(job, cause, message, failure.attempt, outcome, retry_in, reported, count)
            )


def _attempts(failure: Failure) -> str:
    return "1 attempt" if failure.attempt == 1 else f"{failure.attempt} attempts"
