"""The layer under Google's API client."""

from . import TRANSIENT, Classification, is_named


def classify(error: BaseException) -> Classification | None:
    return TRANSIENT if is_named(error, "ServerNotFoundError") else None  # raised without `from`
