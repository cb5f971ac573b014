import asyncio

from . import TRANSIENT, Classification


def classify(error: BaseException) -> Classification | None:
    return TRANSIENT if isinstance(error, asyncio.IncompleteReadError) else None
