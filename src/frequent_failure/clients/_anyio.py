"""The layer under httpx's async client."""

import anyio

from . import Classification, holder


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, (anyio.BrokenResourceError, anyio.EndOfStream, anyio.IncompleteRead)):
        return holder(error, default=True)
    return None
