from urllib.error import ContentTooShortError, HTTPError, URLError

from . import TRANSIENT, Classification, holder, response


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, HTTPError):
        return response(error.code, error.headers)
    if isinstance(error, ContentTooShortError):
        return TRANSIENT
    if isinstance(error, URLError):
        return holder(error, error.reason, default=False)
    return None
