from sqlalchemy import exc

from . import TRANSIENT, Reading, wrapper


def read(error: BaseException) -> Reading:
    if isinstance(error, (exc.TimeoutError, exc.DisconnectionError)):  # the pool's own
        return TRANSIENT
    if isinstance(error, exc.OperationalError) and error.connection_invalidated:
        return TRANSIENT
    return wrapper(error, getattr(error, "orig", None), alone=False)
