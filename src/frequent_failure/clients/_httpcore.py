"""The layer under httpx. Its pool clears `__cause__`, but the error stays in `args`."""

import httpcore

from . import TRANSIENT, Classification, holder


def classify(error: BaseException) -> Classification:
    if isinstance(error, httpcore.TimeoutException):
        return TRANSIENT
    return holder(error, default=isinstance(error, httpcore.NetworkError))
