from . import TRANSIENT, Classification, is_named, mentions

_DROPPED = (
    *("error reading ssh protocol banner", "no existing session", "connection dropped"),
    *("session not active", "timeout opening channel", "timed out"),
)


def classify(error: BaseException) -> Classification | None:
    if is_named(error, "NoValidConnectionsError"):  # refused or unreachable, at every address
        return TRANSIENT
    if type(error).__name__ == "SSHException":  # its subclasses are for keys and passwords
        return Classification(mentions(error, *_DROPPED))
    return None
