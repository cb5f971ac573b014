from . import PERMANENT, TRANSIENT, Classification, holder, is_named, mentions

_CONNECTION_FORCED = 320  # the broker is shutting down
_REJECTED = ("AuthenticationError", "ProbableAuthenticationError", "ProbableAccessDeniedError")


def classify(error: BaseException) -> Classification | None:
    if is_named(error, *_REJECTED):
        return PERMANENT
    if is_named(error, "ConnectionClosed"):
        return Classification(getattr(error, "reply_code", None) == _CONNECTION_FORCED)
    if is_named(error, "IncompatibleProtocolError"):  # also for any hang-up in the handshake
        return Classification(mentions(error, "streamlosterror"))
    if is_named(error, "AMQPConnectorStackTimeout"):
        return TRANSIENT
    if is_named(error, "AMQPConnectionError"):
        return holder(error, default=not mentions(error, "ssl", "certificate"))
    return None
