from urllib.error import ContentTooShortError, HTTPError, URLError

from . import TRANSIENT, Reading, response, wrapper


def read(error: BaseException) -> Reading | None:
    if isinstance(error, HTTPError):
        return response(error.code, error.headers)
    if isinstance(error, ContentTooShortError):
        return TRANSIENT
    if isinstance(error, URLError):
        return wrapper(error, error.reason, alone=False)
    return None
