"""The layer under httpx's async client."""

import anyio

from . import Reading, wrapper


def read(error: BaseException) -> Reading | None:
    if isinstance(error, (anyio.BrokenResourceError, anyio.EndOfStream, anyio.IncompleteRead)):
        return wrapper(error, alone=True)
    return None
