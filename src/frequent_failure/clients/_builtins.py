"""Errors from the operating system, at the root of most faults."""

import errno
import re

from . import (
    PERMANENT,
    TRANSIENT,
    Classification,
    is_from_a_client,
    mentions,
    proxy_reply,
    raised_in,
)

_UNREACHABLE = {
    errno.ENETDOWN,
    errno.ENETRESET,
    errno.ENETUNREACH,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.EADDRNOTAVAIL,
}
_NO_CONNECTION = {*_UNREACHABLE, errno.ECONNREFUSED, errno.ECONNRESET, errno.ETIMEDOUT}
# From anywhere else, in paramiko too, an `EOFError` is about a file.
_READS_A_LINE = ("paramiko.packet.", "paramiko.sftp.")
_REFUSALS = ("authentication", "authorization", "accessdenied", "certificate", "credential")


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, ConnectionError) and _is_a_refusal(error):
        return PERMANENT
    if isinstance(error, (ConnectionError, TimeoutError)):
        # SDKs raise these for whatever their client raised, a bad certificate too.
        cause = error.__cause__
        from_a_client = isinstance(cause, Exception) and (
            isinstance(cause, OSError) or is_from_a_client(cause)
        )
        is_refused = isinstance(error, ConnectionRefusedError) and not from_a_client
        return Classification(True, cause if from_a_client else None, not_sent=is_refused)
    if isinstance(error, EOFError) and raised_in(error).startswith(_READS_A_LINE):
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
            any(int(n) in _NO_CONNECTION for n in re.findall(r"Errno (\d+)", text)), not_sent=True
        )
    return None


def _is_a_refusal(error: ConnectionError) -> bool:
    """Clients put these under `ConnectionError` too. The text is asyncpg's."""
    return mentions(type(error).__name__, *_REFUSALS) or mentions(error, "rejected ssl upgrade")
