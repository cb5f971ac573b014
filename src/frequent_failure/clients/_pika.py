"""pika, and aiormq under aio-pika, which has the same names."""

from . import NOT_SENT, PERMANENT, Classification, holder, is_named, mentions

_CONNECTION_FORCED = 320  # the broker is shutting down
_LOST = (
    *("AMQPHeartbeatTimeout", "ConnectionBlockedTimeout", "ConnectionWrongStateError"),
    *("StreamLostError", "IncompatibleProtocolError"),
)
_BAD_TLS = ("certificate", "alert", "wrong_version_number", "record_layer_failure")


def classify(error: BaseException) -> Classification | None:
    if is_named(error, "AMQPConnectorStackTimeout"):
        return NOT_SENT
    if not is_named(error, "AMQPConnectionError"):
        return None
    if is_named(error, "ConnectionClosed"):
        return Classification(error.args[:1] == (_CONNECTION_FORCED,))
    # pika raises this for any hang-up in the handshake too.
    if is_named(error, "IncompatibleProtocolError") and not mentions(error, "streamlost"):
        return PERMANENT
    if type(error).__name__ == "AMQPConnectionError" or is_named(error, *_LOST):
        return holder(error, default=not mentions(error, *_BAD_TLS))
    return PERMANENT  # a login or a frame that was refused
