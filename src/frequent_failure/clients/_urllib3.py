import re

from urllib3 import exceptions

from . import NOT_SENT, PERMANENT, TRANSIENT, Classification, holder, response


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, exceptions.MaxRetryError):
        return holder(error, error.reason, default=False)
    if isinstance(error, (exceptions.IncompleteRead, exceptions.InvalidChunkLength)):
        return TRANSIENT
    if isinstance(error, exceptions.ResponseError):
        # An exhausted Retry keeps the status only in its text. A redirect loop has none.
        status = re.search(r"too many (\d{3}) error responses", str(error))
        return response(int(status[1])) if status else PERMANENT
    if isinstance(
        error, (exceptions.NewConnectionError, exceptions.ProtocolError, exceptions.ProxyError)
    ):
        return holder(error, default=True)
    if isinstance(error, exceptions.SSLError):
        return holder(error, default=False)
    if isinstance(error, (exceptions.ConnectTimeoutError, exceptions.EmptyPoolError)):
        return NOT_SENT
    return TRANSIENT if isinstance(error, exceptions.TimeoutError) else None
