import socket

from . import Reading

# The caller's arguments are at fault, not the resolver.
_MISUSE = {socket.EAI_BADFLAGS, socket.EAI_FAMILY, socket.EAI_SERVICE, socket.EAI_SOCKTYPE}


def read(error: BaseException) -> Reading | None:
    if isinstance(error, (socket.gaierror, socket.herror)):
        return Reading(error.errno not in _MISUSE)
    return None
