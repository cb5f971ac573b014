import grpc

from . import Classification, mentions

_MISCONFIGURED = (
    "http1.x server",
    "certificate",
    "peer name",
    "hostname verification",
    "wrong_version_number",
    "tsi_data_corrupted",  # all that is left of the server's alert for a missing client certificate
)


def classify(error: BaseException) -> Classification | None:
    if not (isinstance(error, grpc.RpcError) and hasattr(error, "code")):
        return None
    code = error.code()
    if code == grpc.StatusCode.UNAVAILABLE:
        return Classification(not mentions(error.details(), *_MISCONFIGURED))
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
        # A message over the size limit will be as large next time.
        return Classification(not mentions(error.details(), "larger than max"))
    return Classification(code == grpc.StatusCode.DEADLINE_EXCEEDED)
