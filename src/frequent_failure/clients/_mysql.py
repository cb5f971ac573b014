"""PyMySQL, mysqlclient, Connector/Python and the drivers built on them."""

from . import DEADLOCK, TRANSIENT, Classification, is_named, mentions

_DEADLOCKS = {1205, 1213, 3572}
_AWAY = {
    *(2002, 2003, 2005, 2006, 2013, 2055),  # no connection, or a lost one
    *(1040, 1203),  # out of connections
    *(1053, 1927, 4031),  # shutting down, killed, idle for too long
    *(1836, 3024),  # in read-only mode, statement timeout
}


def classify(error: BaseException) -> Classification | None:
    code = getattr(error, "errno", None) or next(iter(error.args), None)
    if code in _DEADLOCKS:
        return DEADLOCK
    if code == 1290:  # "running with the --read-only option" after a failover, or with another
        return Classification(mentions(error, "read-only"))
    if is_named(error, "InterfaceError") and error.args == (0, ""):  # on a connection that was lost
        return TRANSIENT
    return Classification(not mentions(error, "certificate", "[ssl")) if code in _AWAY else None
