from . import TRANSIENT, Classification, is_named, mentions, raised_in

_DROPPED = (
    *("error reading ssh protocol banner", "connection dropped", "session not active"),
    *("timeout opening channel", "timed out", "authentication timeout"),
)


def classify(error: BaseException) -> Classification | None:
    if is_named(error, "NoValidConnectionsError"):  # refused or unreachable, at every address
        return TRANSIENT
    if type(error).__name__ not in ("SSHException", "AuthenticationException"):
        return None  # the other subclasses are for keys and algorithms
    if mentions(error, "no existing session"):  # in a login, the server has turned us away
        return Classification(not mentions(raised_in(error), ".auth_", ".ensure_session"))
    return Classification(mentions(error, *_DROPPED))
