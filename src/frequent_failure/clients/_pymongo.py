from pymongo import errors

from . import DEADLOCK, PERMANENT, TRANSIENT, Classification, mentions

_DEADLOCKS = {24, 112}  # lock timeout, write conflict
_AWAY = {
    *(6, 7, 89, 9001),  # a router cannot reach a shard
    *(91, 189, 10107, 11600, 11602, 13435, 13436),  # the primary is stepping or shutting down
    *(133, 134),  # no primary, or no majority, yet
    *(50, 262),  # out of time
}
# A failure to connect keeps its cause only as text.
_MISCONFIGURED = (
    *("certificate", "wrong_version_number", "record layer failure", "record_layer_failure"),
    *("replica set name", "error=configurationerror(", "error=protocolerror("),
)


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, errors.ConnectionFailure):
        return Classification(not mentions(error, *_MISCONFIGURED))
    if not isinstance(error, errors.OperationFailure):
        return None
    batch = error.details or {}
    if any(each["code"] not in _AWAY for each in batch.get("writeErrors") or ()):
        return PERMANENT  # whatever befell the rest of the batch
    if isinstance(batch.get("error"), Exception):
        return Classification(False, batch["error"])
    if error.code in _DEADLOCKS:
        return DEADLOCK
    if error.timeout or any(map(error.has_error_label, ("RetryableWriteError", "RetryableError"))):
        return TRANSIENT
    codes = {error.code, *(each.get("code") for each in batch.get("writeConcernErrors") or ())}
    return Classification(not _AWAY.isdisjoint(codes))
