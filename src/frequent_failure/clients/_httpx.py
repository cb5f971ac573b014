from typing import Any

from . import NOT_SENT, TRANSIENT, Classification, holder, is_named, mentions, proxy_reply, response


def classify(error: Any) -> Classification | None:
    if is_named(error, "HTTPStatusError"):
        return response(error.response.status_code, error.response.headers, error)
    if is_named(error, "TimeoutException"):
        return NOT_SENT if is_named(error, "ConnectTimeout", "PoolTimeout") else TRANSIENT
    if is_named(error, "ProxyError"):
        return proxy_reply(str(error))
    if is_named(error, "RemoteProtocolError"):
        # One class for a peer that hung up and for one that does not speak HTTP.
        hung_up = ("disconnected", "peer closed", "peer unexpectedly closed", "terminated", "reset")
        return Classification(mentions(error, *hung_up))
    if is_named(error, "NetworkError"):
        return holder(error, default=True)._replace(not_sent=is_named(error, "ConnectError"))
    return None
