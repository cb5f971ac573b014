"""paramiko has few classes, and raises builtins too, so where it raised one says the most."""

from traceback import walk_tb

from . import TRANSIENT, Classification, is_named, mentions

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
        return Classification(not _raised_in(error)[1].startswith(("auth_", "ensure_session")))
    return Classification(mentions(error, *_DROPPED))


def lost_its_line(error: EOFError) -> bool:
    """From anywhere else, in paramiko too, it is about a file."""
    return _raised_in(error)[0] in ("paramiko.packet", "paramiko.sftp")


def _raised_in(error: BaseException) -> tuple[str, str]:
    """The module and the function."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    return (frames[-1].f_globals["__name__"], frames[-1].f_code.co_name) if frames else ("", "")
