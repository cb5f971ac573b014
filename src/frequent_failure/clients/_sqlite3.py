from . import DEADLOCK, PERMANENT, Classification, mentions


def classify(error: BaseException) -> Classification:
    return DEADLOCK if mentions(error, "database is locked", "table is locked") else PERMANENT
