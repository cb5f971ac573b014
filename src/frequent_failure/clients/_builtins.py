"""Errors from the operating system, at the root of most faults."""

import errno
import re

from . import TRANSIENT, Classification, is_from_a_client, proxy_reply
from ._paramiko import lost_its_line

_UNREACHABLE = {
    errno.ENETDOWN,
    errno.ENETRESET,
    errno.ENETUNREACH,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.EADDRNOTAVAIL,
}
_NO_CONNECTION = {*_UNREACHABLE, errno.ECONNREFUSED, errno.ECONNRESET, errno.ETIMEDOUT}


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, (ConnectionError, TimeoutError)):
        # SDKs raise these for whatever their client raised, a bad certificate too.
        cause = error.__cause__
        from_a_client = isinstance(cause, Exception) and (
            isinstance(cause, OSError) or is_from_a_client(cause)
        )
        return Classification(True, cause if from_a_client else None)
    if isinstance(error, EOFError) and lost_its_line(error):
        return TRANSIENT
    if not isinstance(error, OSError):
        return None
    if error.errno in _UNREACHABLE:
        return TRANSIENT
    text = str(error)[:4000]
    if text.startswith("Tunnel connection failed"):  # from http.client
        return proxy_reply(text)
    if text.startswith("Multiple exceptions"):  # from asyncio, for a host with several addresses
        return Classification(
            any(int(n) in _NO_CONNECTION for n in re.findall(r"Errno (\d+)", text))
        )
    return None
