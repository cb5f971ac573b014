import ssl

from . import Classification

_CUT_OFF = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError)


def classify(error: BaseException) -> Classification:
    # Always an answer: an SSL errno must not go on to be read as the system's.
    reason = getattr(error, "reason", None)
    return Classification(isinstance(error, _CUT_OFF) or reason == "UNEXPECTED_EOF_WHILE_READING")
