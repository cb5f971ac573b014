from pymongo import errors

from . import DEADLOCK, Classification, mentions

_DEADLOCKS = {24, 112}  # lock timeout, write conflict
_AWAY = {
    *(6, 7, 89, 9001),  # a router cannot reach a shard
    *(133, 134),  # no primary, or no majority, yet
}
_BAD_TLS = ("certificate", "wrong_version_number", "record layer failure", "record_layer_failure")


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, errors.ConnectionFailure):  # its cause survives only as text
        return Classification(not mentions(error, *_BAD_TLS))
    if isinstance(error, errors.OperationFailure):
        if error.code in _DEADLOCKS:
            return DEADLOCK
        is_labelled = any(map(error.has_error_label, ("RetryableWriteError", "RetryableError")))
        return Classification(error.timeout or is_labelled or error.code in _AWAY)
    return None
