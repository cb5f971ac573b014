"""Errors from the operating system, at the root of most faults."""

import errno
import re

from .._plugins import packages_behind
from . import TRANSIENT, Reading, proxy_reply

_UNREACHABLE = {
    errno.ENETDOWN,
    errno.ENETRESET,
    errno.ENETUNREACH,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.EADDRNOTAVAIL,
}
_NO_CONNECTION = {*_UNREACHABLE, errno.ECONNREFUSED, errno.ECONNRESET, errno.ETIMEDOUT}


def read(error: BaseException) -> Reading | None:
    if isinstance(error, (ConnectionError, TimeoutError)):
        # SDKs raise these for whatever their client raised, a bad certificate too.
        cause = error.__cause__
        from_a_client = isinstance(cause, OSError) or (
            isinstance(cause, Exception)
            and packages_behind("_clients", type(cause)) != ["builtins"]
        )
        return Reading(True, cause if from_a_client else None)
    if not isinstance(error, OSError):
        return None
    if error.errno in _UNREACHABLE:
        return TRANSIENT
    text = str(error)[:4000]
    if text.startswith("Tunnel connection failed"):  # from http.client
        return proxy_reply(text)
    if text.startswith("Multiple exceptions"):  # from asyncio, for a host with several addresses
        return Reading(any(int(n) in _NO_CONNECTION for n in re.findall(r"Errno (\d+)", text)))
    return None
