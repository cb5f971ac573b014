"""Follows an error to its root cause, asking each client what its own link means."""

import math
import time

from . import _plugins
from ._chains import MAX_LINKS, is_group, leaves
from ._clients import PERMANENT, Reading


def root(error: BaseException, groups: int = 2) -> Reading:
    """What the root cause says. What nobody recognises is permanent."""
    for _ in range(MAX_LINKS):
        if is_group(error):  # one error for each address or task
            return Reading(groups > 0 and all(root(e, groups - 1).transient for e in leaves(error)))
        reading = _read(error)
        if reading.inner is None:
            return reading
        error = reading.inner
    return PERMANENT


def _read(error: BaseException) -> Reading:
    kind: type = type(error)
    for client in _plugins.behind("_clients", kind):
        reading: Reading | None = client.read(error)
        if reading is not None:
            return reading
    # Never `__context__`: an error raised while handling a fault is not that fault.
    return Reading(False, error.__cause__)


def retry_after(error: BaseException) -> float:
    """The seconds that the upstream asked for, or 0 if it asked for nothing sensible."""
    headers = (root(leaf).retry_after for leaf in leaves(error))
    return max((_seconds(header) for header in headers if header), default=0.0)


def _seconds(header: str) -> float:
    from email.utils import mktime_tz, parsedate_tz

    try:
        date = parsedate_tz(header)
        seconds = float(header) if date is None else mktime_tz(date) - time.time()
    except (ValueError, OverflowError):
        return 0.0
    is_word = not math.isfinite(seconds) and not header.strip().isdigit()  # "inf", "nan"
    return 0.0 if is_word else max(seconds, 0.0)
