"""What an upstream says about trying again. Headers come here with their names in lower case."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
lazy from email.utils import mktime_tz, parsedate_tz

from .._base.time_limits import suppress_faults

#: How many of its units make a second. The more exact come first.
_WAITS = {
    "retry-after-ms": 1000,
    "x-ms-retry-after-ms": 1000,
    "x-amz-retry-after": 1000,
    "retry-after": 1,
}
_ALLOWANCES = ("x-ratelimit", "x-rate-limit", "ratelimit")
#: A reset is a span of seconds, or else a time since 1970, in seconds or in milliseconds.
_IN_SECONDS, _IN_MILLISECONDS = 1e9, 1e12


def should_retry(headers: Mapping[str, str]) -> bool | None:
    said = headers.get("x-should-retry") or headers.get("stripe-should-retry") or ""
    return {"true": True, "false": False}.get(said.lower())


def shows_a_limit(headers: Mapping[str, str]) -> bool:
    left = (headers.get(f"{name}-remaining") for name in _ALLOWANCES)
    return not headers.keys().isdisjoint(_WAITS) or "0" in left


def wait_in_headers(headers: Mapping[str, str], status: int) -> float:
    """In seconds, or 0 if they ask for nothing sensible."""
    for name, units in _WAITS.items():
        if wait := _seconds(headers.get(name)):
            return wait / units
    for name in _ALLOWANCES:
        # Every answer may have a reset. It is a wait only if the allowance has run out.
        left = headers.get(f"{name}-remaining", "0" if status in (403, 429) else None)
        if left == "0" and (reset := _seconds(headers.get(f"{name}-reset"))):
            reset /= 1000 if reset >= _IN_MILLISECONDS else 1
            return max(reset - time.time(), 0) if reset >= _IN_SECONDS else reset
    return 0


def wait_in_attribute(error: BaseException) -> float:
    with suppress_faults():
        # The private one first, since python-telegram-bot's public one warns.
        wait = getattr(error, "_retry_after", None) or getattr(error, "retry_after", None)
        if isinstance(wait, timedelta):
            wait = wait.total_seconds()
        if isinstance(wait, (int, float, str)):
            return _seconds(str(wait).strip())
    return 0


def _seconds(text: str | None) -> float:
    """A number, or the time until a date."""
    for read in (float, _until_http_date, _until_iso_date) if text else ():
        with suppress(ValueError, TypeError, OverflowError):
            seconds = read(str(text))
            is_word = not math.isfinite(seconds) and not str(text).isdigit()  # "inf", "nan"
            return 0 if is_word else max(seconds, 0)
    return 0


def _until_http_date(text: str) -> float:
    date = parsedate_tz(text)
    if date is None:
        raise ValueError(text)
    return mktime_tz(date) - time.time()


def _until_iso_date(text: str) -> float:
    return datetime.fromisoformat(text).timestamp() - time.time()
