from . import DEADLOCK, PERMANENT, Classification

# With no table's name after it, the second is the doing of this connection's own cursor.
_LOCKED = ("database is locked", "database table is locked: ")


def classify(error: BaseException) -> Classification:
    return DEADLOCK if str(error).startswith(_LOCKED) else PERMANENT
