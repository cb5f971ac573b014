"""The layer under httpx. Its pool clears `__cause__`, but the error stays in `args`."""

import httpcore

from . import TRANSIENT, Reading, wrapper


def read(error: BaseException) -> Reading:
    if isinstance(error, httpcore.TimeoutException):
        return TRANSIENT
    return wrapper(error, alone=isinstance(error, httpcore.NetworkError))
