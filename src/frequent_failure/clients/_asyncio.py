import asyncio

from . import TRANSIENT, Classification


def classify(error: BaseException) -> Classification | None:
    # On Python 3.10 asyncio's TimeoutError is not the builtin.
    if isinstance(error, (asyncio.IncompleteReadError, asyncio.TimeoutError)):
        return TRANSIENT
    return None
