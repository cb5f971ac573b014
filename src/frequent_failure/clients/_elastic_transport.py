"""The layer under Elasticsearch's client, whose async form raises `from None`."""

from typing import Any

from . import NOT_SENT, TRANSIENT, Classification, is_named, mentions


def classify(error: Any) -> Classification | None:
    if error.__cause__ is not None or not is_named(error, "ConnectionError", "ConnectionTimeout"):
        return None
    if is_named(error, "ConnectionTimeout"):
        return TRANSIENT
    if error.__context__ is not None and str(error.__context__) == error.message:
        return Classification(False, error.__context__)
    is_refused = mentions(error.message, "cannot connect to host") and not is_named(
        error, "TlsError"
    )
    return NOT_SENT if is_refused else None
