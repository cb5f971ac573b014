import httpx

from . import TRANSIENT, Classification, holder, mentions, proxy_reply, response


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, httpx.HTTPStatusError):
        return response(error.response.status_code, error.response.headers)
    if isinstance(error, httpx.TimeoutException):
        return TRANSIENT
    if isinstance(error, httpx.ProxyError):
        return proxy_reply(str(error))
    if isinstance(error, httpx.RemoteProtocolError):
        # One class for a peer that hung up and for one that does not speak HTTP.
        hung_up = ("disconnected", "peer closed", "peer unexpectedly closed", "terminated", "reset")
        return Classification(mentions(error, *hung_up))
    if isinstance(error, httpx.NetworkError):
        return holder(error, default=True)
    return None
