import psycopg

from . import Classification, mentions

_STATES = {
    *("08000", "08001", "08003", "08004", "08006"),  # the connection failed
    "53300",  # out of connections
    *("57P01", "57P02", "57P03"),  # shutting down, crashed, starting
    *("57P05", "25P03"),  # an idle session timed out
}
# Connect errors have no sqlstate. With several addresses one message lists every attempt.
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
    "eof detected",
    "unexpected eof",
    "the database system is",
    "terminating connection",
    "too many clients",
    "too many connections",
    "connection slots",
    "couldn't get a connection",
    "is the server running",
)


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, psycopg.errors.QueryCanceled):
        return Classification(mentions(error, "timeout"))  # and not at somebody's request
    if isinstance(error, psycopg.Error) and error.sqlstate:
        return Classification(error.sqlstate in _STATES)
    if isinstance(error, psycopg.OperationalError):
        return Classification(mentions(error, *_AWAY) and not mentions(error, *_REJECTED))
    return None
