import re

from urllib3 import exceptions

from . import PERMANENT, TRANSIENT, Reading, response, wrapper


def read(error: BaseException) -> Reading | None:
    if isinstance(error, exceptions.MaxRetryError):
        return wrapper(error, error.reason, alone=False)
    if isinstance(error, (exceptions.IncompleteRead, exceptions.InvalidChunkLength)):
        return TRANSIENT
    if isinstance(error, exceptions.ResponseError):
        # An exhausted Retry keeps the status only in its text. A redirect loop has none.
        status = re.search(r"too many (\d{3}) error responses", str(error))
        return response(int(status[1])) if status else PERMANENT
    if isinstance(
        error, (exceptions.NewConnectionError, exceptions.ProtocolError, exceptions.ProxyError)
    ):
        return wrapper(error, alone=True)
    if isinstance(error, exceptions.SSLError):
        return wrapper(error, alone=False)
    waited = isinstance(error, (exceptions.TimeoutError, exceptions.EmptyPoolError))
    return TRANSIENT if waited else None
