"""PostgreSQL, through psycopg 2 and 3 and asyncpg."""

import re

from . import DEADLOCK, Classification, is_named, mentions

_STATES = {
    *("08000", "08001", "08003", "08004", "08006"),  # the connection failed
    "53300",  # out of connections
    *("57P01", "57P02", "57P03"),  # shutting down, crashed, starting
    *("57P05", "25P03"),  # an idle session timed out
    "25006",  # read-only, as the old primary is after a failover
}
_DEADLOCKS = {"40001", "40P01", "55P03"}
# Connect errors have no sqlstate.
_REJECTED = ("password", "does not exist", "certificate", "pg_hba.conf")
_AWAY = (
    "connection refused",
    "connection reset",
    "timed out",
    "timeout expired",
    "unreachable",
    "no route to host",
    "resolve host",
    "translate host name",
    "closed the connection",
    "closed unexpectedly",
    "connection is lost",
    "connection is closed",
    "connection already closed",
    "connection was closed",
    "connection socket closed",
    "eof detected",
    "unexpected eof",
    "the database system is",
    "terminating connection",
    "too many clients",
    "too many connections",
    "connection slots",
    "couldn't get a connection",
    "pool exhausted",
    "requests waiting",
    "is the server running",
    "session is read-only",
    "is in hot standby mode",
)


def classify(error: BaseException) -> Classification | None:
    state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
    if state == "57014":  # cancelled: by a timeout, or at somebody's request
        return Classification(mentions(error, "timeout"))
    if state:
        return DEADLOCK if state in _DEADLOCKS else Classification(state in _STATES)
    if is_named(error, "TargetServerAttributeNotMatched"):  # no host takes writes yet
        return Classification(mentions(error, "read-write", "primary"))
    if is_named(error, "OperationalError", "InterfaceError", "PoolError"):
        return Classification(_is_away(str(error)[:4000]))
    return None


def _is_away(message: str) -> bool:
    """With several addresses, one message lists every attempt. Any that was refused decides."""
    text = re.sub(r'"[^"\n]*"', "", message)  # the names of hosts, roles and databases
    attempts = re.findall(r"connection to server (?:at|on socket) .*(?:\n\t.*)*", text) or [text]
    return all(mentions(each, *_AWAY) for each in attempts) and not mentions(text, *_REJECTED)
