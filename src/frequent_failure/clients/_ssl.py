import ssl

from . import Classification

_CUT_OFF = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError)


def classify(error: BaseException) -> Classification:
    # Always an answer: an SSL errno must not go on to be read as the system's.
    is_eof = getattr(error, "reason", None) == "UNEXPECTED_EOF_WHILE_READING"
    is_reset = getattr(error, "library", None) == "SYS"  # as newer versions of OpenSSL tell of one
    return Classification(isinstance(error, _CUT_OFF) or is_eof or is_reset)
