import socket

from . import Classification

# The caller's arguments are at fault, not the resolver.
_MISUSE = {socket.EAI_BADFLAGS, socket.EAI_FAMILY, socket.EAI_SERVICE, socket.EAI_SOCKTYPE}


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, (socket.gaierror, socket.herror)):
        return Classification(error.errno not in _MISUSE, not_sent=True)
    return None
