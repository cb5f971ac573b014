import ssl

from . import Reading

_CUT_OFF = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError)


def read(error: BaseException) -> Reading:
    # Always an answer: an SSL errno must not go on to be read as the system's.
    reason = getattr(error, "reason", None)
    return Reading(isinstance(error, _CUT_OFF) or reason == "UNEXPECTED_EOF_WHILE_READING")
