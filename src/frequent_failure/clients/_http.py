from http.client import BadStatusLine, IncompleteRead

from . import TRANSIENT, Classification


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, IncompleteRead):
        return TRANSIENT
    if isinstance(error, BadStatusLine):
        line = str(error.args[0])
        if not line.endswith("\n") and "HTTP/".startswith(line[:5]):  # cut off, not foreign
            return TRANSIENT
    return None
