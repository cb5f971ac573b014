import aiohttp
from aiohttp import http_exceptions

from . import PERMANENT, TRANSIENT, Classification, holder, mentions, proxy_reply, response

_CUT_OFF = (http_exceptions.ContentLengthError, http_exceptions.TransferEncodingError)


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return proxy_reply(str(error.status))
    if isinstance(error, (aiohttp.ContentTypeError, aiohttp.TooManyRedirects)):
        # A 503 page read as JSON is the 503's doing.
        return response(error.status, error.headers) if error.status >= 400 else PERMANENT
    if isinstance(error, aiohttp.ClientResponseError):
        # A reply that is not HTTP is given the status 400, which no server sent.
        if isinstance(error.__cause__, http_exceptions.HttpProcessingError):
            return PERMANENT
        return response(error.status, error.headers)
    if isinstance(error, (aiohttp.ServerTimeoutError, aiohttp.ServerDisconnectedError, *_CUT_OFF)):
        return TRANSIENT
    if isinstance(error, aiohttp.ClientPayloadError):
        # A cut-off body or bad gzip.
        return holder(error, default=mentions(error, "not completed"))
    if isinstance(error, (aiohttp.ClientSSLError, aiohttp.ServerFingerprintMismatch)):
        return holder(error, default=False)
    if type(error).__name__ == "ClientConnectorDNSError":  # by name, as it is new in 3.10
        return TRANSIENT
    if isinstance(error, aiohttp.ClientConnectionError):
        return holder(error, default=True)
    return None
