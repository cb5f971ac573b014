"""PyMySQL, mysqlclient, Connector/Python and the drivers built on them."""

from . import DEADLOCK, PERMANENT, TRANSIENT, Classification, is_named, mentions

_DEADLOCKS = {1205, 1213, 3572}
_NO_CONNECTION = {2002, 2003, 2005}
_AWAY = {
    *_NO_CONNECTION,
    *(2006, 2013, 2055),  # a lost connection
    *(1040, 1203, 1226),  # out of connections, or of the user's share for this hour
    *(1053, 1927, 4031),  # shutting down, killed, idle for too long
    *(1836, 3032),  # in read-only or offline mode
    *(1969, 3024),  # statement timeout
}
_TLS = 2026
# The last is all that OpenSSL has to say of a reset.
_CUT_OFF = ("unexpected eof", "eof occurred", "connection reset", "lib(0)::reason(0)")


def classify(error: BaseException) -> Classification | None:
    code = getattr(error, "errno", None) or next(iter(error.args), None)
    if code in _DEADLOCKS:
        return DEADLOCK
    if code == 1290:  # "running with the --read-only option" after a failover, or with another
        return Classification(mentions(error, "read-only"))
    if error.args == (0, ""):  # PyMySQL, on a connection that was lost
        return TRANSIENT
    if error.args == (2006, ""):  # mysqlclient, on one that the caller closed
        return PERMANENT
    if code == -1 and mentions(error, "connection not available", "pool exhausted"):
        return TRANSIENT
    if code == _TLS or (code in _AWAY and mentions(error, "[ssl", "ssl error")):
        return Classification(mentions(error, *_CUT_OFF))
    if code not in _AWAY:
        return None
    cause = error.__cause__  # aiomysql's message leaves it out
    inner = cause if cause and is_named(cause, "SSLError") else None
    return Classification(True, inner, not_sent=code in _NO_CONNECTION)
