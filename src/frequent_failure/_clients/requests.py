from requests import exceptions

from . import TRANSIENT, Reading, response, wrapper


def read(error: BaseException) -> Reading | None:
    if isinstance(error, exceptions.HTTPError) and error.response is not None:
        return response(error.response.status_code, error.response.headers)
    if isinstance(error, exceptions.Timeout):
        return TRANSIENT
    if isinstance(error, (exceptions.SSLError, exceptions.RetryError)):
        return wrapper(error, alone=False)
    if isinstance(error, (exceptions.ConnectionError, exceptions.ChunkedEncodingError)):
        return wrapper(error, alone=True)
    return None
