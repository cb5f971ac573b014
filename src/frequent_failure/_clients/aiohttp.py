import aiohttp
from aiohttp import http_exceptions

from . import PERMANENT, TRANSIENT, Reading, mentions, proxy_reply, response, wrapper

_CUT_OFF = (http_exceptions.ContentLengthError, http_exceptions.TransferEncodingError)


def read(error: BaseException) -> Reading | None:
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
        return wrapper(error, alone=mentions(error, "not completed"))
    if isinstance(error, (aiohttp.ClientSSLError, aiohttp.ServerFingerprintMismatch)):
        return wrapper(error, alone=False)
    if type(error).__name__ == "ClientConnectorDNSError":  # by name, as it is new in 3.10
        return TRANSIENT
    if isinstance(error, aiohttp.ClientConnectionError):
        return wrapper(error, alone=True)
    return None
