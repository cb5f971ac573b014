"""What each client's exceptions say about a fault.

A file here is named after the package whose exceptions it reads, and has one function:
`read(error) -> Reading | None`. It is imported when such an exception is first met. `None`
passes the question to the package of the exception's next base class.
"""

import re
from typing import Any, NamedTuple

_TRANSIENT_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504, *range(520, 525), 529})


class Reading(NamedTuple):
    """One link in a chain of causes. The last link has the say."""

    transient: bool
    inner: BaseException | None = None
    status: int | None = None
    retry_after: str | None = None


TRANSIENT = Reading(True)
PERMANENT = Reading(False)


def wrapper(error: BaseException, *held: object, alone: bool) -> Reading:
    """An error that is as transient as the one it holds, or `alone` if it holds none."""
    for inner in (*held, *error.args, error.__cause__):
        if isinstance(inner, BaseException):
            return Reading(alone, inner)
    return Reading(alone)


def response(status: int, headers: Any = None) -> Reading:
    retry_after = None if headers is None else headers.get("retry-after")
    return Reading(status in _TRANSIENT_STATUSES, None, status, retry_after)


def proxy_reply(text: str) -> Reading:
    """A refused tunnel, its status only in the text. `http_status` is not told: the upstream
    never answered, so a proxy's 404 must not discard a job."""
    status = re.search(r"\b\d{3}\b", text)
    return Reading(status is not None and int(status[0]) in _TRANSIENT_STATUSES)


def mentions(text: object, *phrases: str) -> bool:
    """For the clients that offer nothing but a message."""
    start = str(text)[:4000].lower()
    return any(phrase in start for phrase in phrases)
