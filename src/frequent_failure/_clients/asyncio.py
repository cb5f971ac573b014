import asyncio

from . import TRANSIENT, Reading


def read(error: BaseException) -> Reading | None:
    # On Python 3.10 asyncio's TimeoutError is not the builtin.
    if isinstance(error, (asyncio.IncompleteReadError, asyncio.TimeoutError)):
        return TRANSIENT
    return None
