import grpc

from . import NOT_SENT, PERMANENT, Classification, mentions

_MISCONFIGURED = (
    "http1.x server",
    "certificate",
    "peer name",
    "hostname verification",
    "wrong_version_number",
    "tsi_data_corrupted",  # all that is left of the server's alert for a missing client certificate
    *("invalid_grant", "invalid_client", "unauthorized_client"),  # in fetching a token
)
_NO_LINE = ("failed to connect to all addresses", "dns resolution failed", "errors resolving")


def classify(error: BaseException) -> Classification | None:
    if not (isinstance(error, grpc.RpcError) and hasattr(error, "code")):
        return None
    code = error.code()
    if code == grpc.StatusCode.UNAVAILABLE:
        if mentions(error.details(), *_MISCONFIGURED):
            return PERMANENT
        return Classification(True, not_sent=mentions(error.details(), *_NO_LINE))
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
        # A message over the size limit will be as large next time.
        return (
            PERMANENT if mentions(error.details(), "larger than max", "metadata size") else NOT_SENT
        )
    return Classification(code == grpc.StatusCode.DEADLINE_EXCEEDED)
