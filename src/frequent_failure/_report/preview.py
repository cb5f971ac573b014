"""A preview: Sentry gets what it would without us, and what we would drop is tagged."""

import time
from typing import Any

from .._base.log import log_and_suppress
from .._error.failure import Failure
from .._error.marks import mark
from .._sentry import sdk
from .._sentry.events import Report
from .._storage.ledger import Tally
from .settings import settings

TAG = "frequent_failure.preview"
#: The job of the ledger's row, whose `hidden` counts the events that Sentry got, and whose
#: `reported` counts those that it would have got.
PREVIEW = "(preview)"


def label[E](event: E, is_hidden: bool) -> E | None:
    """The event, unless it `is_hidden` and this is no preview."""
    if not settings.preview:
        return None if is_hidden else event
    _tag_and_count(event, is_hidden, would_get=int(not is_hidden))
    return event


def label_for[E](event: E, failures: list[Failure]) -> E:
    """Of the events that we answer for, one stands for each report, and so is not tagged."""
    is_owed = any(failure.is_owed_an_event for failure in failures)
    for failure in failures:
        failure.is_owed_an_event = False
    _tag_and_count(event, not is_owed, would_get=0)
    return event


def would_report(failure: Failure, report: Report) -> bool:
    failure.is_owed_an_event = report.outage is None
    _count(0, 1)
    return True


def capture(failure: Failure) -> None:
    """Make the event that the SDK would have made, had we not steered the runner."""
    with log_and_suppress("previewing an event"):
        if sdk.client():
            mark(failure.error, failure)
            sdk.capture_as_an_integration_would(failure.error)


def _tag_and_count(event: Any, is_hidden: bool, would_get: int) -> None:
    if is_hidden:
        event["tags"] = {**event.get("tags", {}), TAG: "hidden"}
    _count(1, would_get)


def _count(got: int, would_get: int) -> None:
    now = time.time()
    settings.ledger.add(Tally(PREVIEW, "events", got, 0, 0, would_get, now, now, ""))
