from requests import exceptions

from . import NOT_SENT, TRANSIENT, Classification, holder, response


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, exceptions.HTTPError) and error.response is not None:
        return response(error.response.status_code, error.response.headers, error)
    if isinstance(error, exceptions.Timeout):
        return NOT_SENT if isinstance(error, exceptions.ConnectTimeout) else TRANSIENT
    if isinstance(error, (exceptions.SSLError, exceptions.RetryError)):
        return holder(error, default=False)
    if isinstance(error, (exceptions.ConnectionError, exceptions.ChunkedEncodingError)):
        return holder(error, default=True)
    return None
