import re

from redis import exceptions

from . import PERMANENT, TRANSIENT, Classification, is_named

_NOT_READY = (
    exceptions.TimeoutError,
    exceptions.TryAgainError,
    exceptions.ClusterDownError,
    exceptions.ReadOnlyError,
)
_PASSING = re.compile(
    r"(^|of pipeline caused error: )(NOREPLICAS|MASTERDOWN|UNBLOCKED force unblock|BUSY )"
    r"|^A (Connection|Timeout)Error occurred while watching"
)


def classify(error: BaseException) -> Classification | None:
    # These three are subclasses of redis's ConnectionError.
    if isinstance(error, (exceptions.AuthenticationError, exceptions.AuthorizationError)):
        return PERMANENT
    if is_named(error, "MasterNotFoundError"):  # it quotes what each sentinel raised
        return Classification(not re.search("ResponseError|AuthenticationError", str(error)))
    if isinstance(error, exceptions.ConnectionError):
        return Classification(True, _quoted_context(error))
    return TRANSIENT if isinstance(error, _NOT_READY) or _PASSING.search(str(error)) else None


def _quoted_context(error: BaseException) -> OSError | None:
    """redis-py raises without `from`. Its context is the cause when the message quotes it."""
    context, text = error.__context__, str(error)
    # A missing Unix socket is a server that is down.
    if isinstance(context, FileNotFoundError) and " connecting to /" in text:
        return None
    if isinstance(context, OSError) and context.args and str(context.args[-1]) in text:
        return context
    return None
