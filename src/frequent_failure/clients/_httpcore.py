"""The layer under httpx. Its pool clears `__cause__`, but the error stays in `args`."""

from typing import Any

from . import TRANSIENT, Classification, holder, is_named


def classify(error: Any) -> Classification:
    if is_named(error, "TimeoutException"):
        return TRANSIENT
    return holder(error, default=is_named(error, "NetworkError"))
