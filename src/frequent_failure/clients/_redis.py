from redis import exceptions

from . import PERMANENT, TRANSIENT, Classification

_NOT_READY = (
    exceptions.TimeoutError,
    exceptions.TryAgainError,
    exceptions.ClusterDownError,
    exceptions.ReadOnlyError,
)


def classify(error: BaseException) -> Classification | None:
    # These two are subclasses of redis's ConnectionError.
    if isinstance(error, (exceptions.AuthenticationError, exceptions.AuthorizationError)):
        return PERMANENT
    if isinstance(error, exceptions.ConnectionError):
        return Classification(True, _quoted_context(error))
    in_failover = str(error).startswith(("NOREPLICAS", "MASTERDOWN", "UNBLOCKED force unblock"))
    return TRANSIENT if in_failover or isinstance(error, _NOT_READY) else None


def _quoted_context(error: BaseException) -> OSError | None:
    """redis-py raises without `from`. Its context is the cause when the message quotes it."""
    context, text = error.__context__, str(error)
    if " connecting to /" in text:  # a missing Unix socket is a server that is down
        return None
    if isinstance(context, OSError) and context.args and str(context.args[-1]) in text:
        return context
    return None
