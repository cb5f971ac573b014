"""Its numbers are those of `man libcurl-errors`."""

import re

from . import NOT_SENT, PERMANENT, TRANSIENT, Classification, mentions, proxy_reply

_NO_LINE = {5, 6, 7}  # the proxy's name, the host's name, the connection
_TIMEOUT, _HANDSHAKE = 28, 35
_CUT_OFF = {16, 18, 52, 55, 56, 92, 95}
_IN_THE_HANDSHAKE = ("unexpected eof", "ssl_error_syscall", "connection reset", "closed abruptly")
_BEFORE_SENDING = (
    "connection timed out",
    "resolving timed out",
    "connection timeout",
    "connect to",
)


def classify(error: BaseException) -> Classification | None:
    code = getattr(error, "code", None)
    if not code:  # as for an HTTP status
        return None
    text = str(error)[:4000]
    if status := re.search(r"tunnel failed, response (\d{3})", text):
        return proxy_reply(status[1])
    # When a connection that it kept turns out dead, libcurl sends the request again on a new one.
    has_sent = getattr(getattr(error, "response", None), "request_size", 0)
    no_line = TRANSIENT if has_sent else NOT_SENT
    if code in _NO_LINE or (code == _HANDSHAKE and mentions(text, *_IN_THE_HANDSHAKE)):
        return no_line
    if code == _TIMEOUT:
        return no_line if mentions(text, *_BEFORE_SENDING) else TRANSIENT
    return TRANSIENT if code in _CUT_OFF and not mentions(text, "alert") else PERMANENT
