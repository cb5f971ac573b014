"""In a preview nothing is dropped, and what would be is tagged."""

from typing import Any

from .._core import outcomes
from .._core.failure import Failure
from .._sentry import preview
from .._settings import settings

TAG = "frequent_failure.preview"


def label[E](event: E, is_hidden: bool) -> E | None:
    """The event, unless it `is_hidden` and this is no preview."""
    if not settings.preview:
        return None if is_hidden else event
    _tag_and_count(event, is_hidden, would_get=int(not is_hidden))
    return event


def label_for[E](event: E, failures: list[Failure]) -> E:
    """Of the events that we answer for, one stands for each report, and so is not tagged."""
    _tag_and_count(event, not outcomes.take_owed_event(failures), would_get=0)
    return event


def _tag_and_count(event: Any, is_hidden: bool, would_get: int) -> None:
    if is_hidden:
        event["tags"] = {**event.get("tags", {}), TAG: "hidden"}
    preview.count(1, would_get)
