from pymongo import errors

from . import DEADLOCK, Classification, mentions

_WRITE_CONFLICT = 112
_BAD_TLS = ("certificate", "wrong_version_number", "record layer failure", "record_layer_failure")


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, errors.ConnectionFailure):  # its cause survives only as text
        return Classification(not mentions(error, *_BAD_TLS))
    if isinstance(error, errors.OperationFailure):
        if error.code == _WRITE_CONFLICT:
            return DEADLOCK
        return Classification(error.timeout or error.has_error_label("RetryableWriteError"))
    return None
