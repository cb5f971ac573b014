from sqlalchemy import exc

from . import TRANSIENT, Classification, holder, mentions


def classify(error: BaseException) -> Classification:
    if isinstance(error, (exc.TimeoutError, exc.DisconnectionError)):  # the pool's own
        return TRANSIENT
    # It also gives up a connection that the caller has left in a muddle.
    if getattr(error, "connection_invalidated", False) and not mentions(error, "out of sync"):
        return TRANSIENT
    return holder(error, getattr(error, "orig", None), default=False)
