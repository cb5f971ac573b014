from sqlalchemy import exc

from . import TRANSIENT, Classification, holder


def classify(error: BaseException) -> Classification:
    if isinstance(error, (exc.TimeoutError, exc.DisconnectionError)):  # the pool's own
        return TRANSIENT
    if isinstance(error, exc.DBAPIError) and error.connection_invalidated:
        return TRANSIENT
    return holder(error, getattr(error, "orig", None), default=False)
