"""The layer under Google's API client."""

from . import NOT_SENT, Classification, is_named


def classify(error: BaseException) -> Classification | None:
    return NOT_SENT if is_named(error, "ServerNotFoundError") else None  # raised without `from`
