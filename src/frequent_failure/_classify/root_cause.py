"""Follows an error to its root cause, asking each client what its own link means."""

import math
import time
from collections.abc import Iterator
from operator import attrgetter
lazy from email.utils import mktime_tz, parsedate_tz

from .._base.chains import MAX_LINKS, leaves
from .._base.time_limits import suppress_faults
from . import any_sdk
from .clients import PERMANENT, Classification, rules_for


def root(error: BaseException, groups: int = 2) -> Classification:
    """What the root cause says. What nobody recognises is permanent."""
    *_, (_, answer) = links(error, groups)
    return answer if answer.inner is None else PERMANENT


def links(error: BaseException, groups: int = 2) -> Iterator[tuple[BaseException, Classification]]:
    """Each error on the way to the root cause, and what it says."""
    for _ in range(MAX_LINKS):
        yield error, (answer := _classify(error, groups))
        if answer.inner is None:
            return
        error = answer.inner


def refuses_retries(error: BaseException) -> bool:
    """As Temporal's errors can. The runner takes their word, so a hidden one would be lost."""
    return getattr(error, "non_retryable", None) is True


def _classify(error: BaseException, groups: int) -> Classification:
    if isinstance(error, BaseExceptionGroup):  # one error for each address or task
        members = [root(leaf, groups - 1) for leaf in leaves(error)] if groups else [PERMANENT]
        transient, deadlock = (all(map(attrgetter(x), members)) for x in ("transient", "deadlock"))
        return Classification(transient, deadlock=deadlock)
    with suppress_faults():  # an attribute, or a rule, may raise anything
        answers = (rule(error) for rule in (*rules_for(error), any_sdk.classify))
        answer = next(answer for answer in answers if answer is not None)
        if refuses_retries(error) or getattr(error, "retryable", None) is False:
            return Classification(False, status=answer.status)  # which outranks its cause
        return answer
    return PERMANENT


def retry_after(error: BaseException) -> float:
    """The seconds that the upstream asked for, or 0 if it asked for nothing sensible."""
    headers = (root(leaf).retry_after for leaf in leaves(error))
    return max((_seconds(header) for header in headers if header), default=0.0)


def _seconds(header: str) -> float:
    try:
        date = parsedate_tz(header)
        seconds = float(header) if date is None else mktime_tz(date) - time.time()
    except ValueError, OverflowError:
        return 0.0
    is_word = not math.isfinite(seconds) and not header.strip().isdigit()  # "inf", "nan"
    return 0.0 if is_word else max(seconds, 0.0)
