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
#: A number as large as these is a time since 1970, and no span.
_IN_SECONDS, _IN_MILLISECONDS = 1e9, 1e12


def should_retry(headers: Mapping[str, str]) -> bool | None:
    said = headers.get("x-should-retry") or headers.get("stripe-should-retry") or ""
    return {"true": True, "false": False}.get(said.lower())


def wait_in_headers(headers: Mapping[str, str], status: int) -> float | None:
    """In seconds, or `None` if they ask for nothing sensible."""
    for name, units in _WAITS.items():
        if (wait := _seconds(headers.get(name))) is not None:
            return wait / units
    for name in _ALLOWANCES:
        # Every answer may have a reset. It is a wait only if the allowance has run out.
        left = headers.get(f"{name}-remaining", "0" if status in (403, 429) else "")
        resets = headers.get(f"{name}-reset", "")
        # There is one of each for every window, unless the comma is a date's.
        pairs = zip(left.split(","), resets.split(",") if "," in left else [resets], strict=False)
        waits = (_seconds(reset) for count, reset in pairs if _seconds(count) == 0)
        if found := [wait for wait in waits if wait is not None]:
            return max(found)
    return None


def shows_a_limit(headers: Mapping[str, str]) -> bool:
    is_spent = any(_seconds(headers.get(f"{name}-remaining")) == 0 for name in _ALLOWANCES)
    return is_spent or "retry-after" in headers or wait_in_headers(headers, 403) is not None


def wait_in_attribute(error: BaseException) -> float:
    with suppress_faults():
        # The private one first, since python-telegram-bot's public one warns.
        wait = getattr(error, "_retry_after", None) or getattr(error, "retry_after", None)
        if isinstance(wait, timedelta):
            wait = wait.total_seconds()
        if isinstance(wait, (int, float, str)):
            return _seconds(str(wait)) or 0
    return 0


def _seconds(text: str | None) -> float | None:
    """A number, or the time until a date. Neither is less than 0."""
    for read in (_number, _until_http_date, _until_iso_date) if text else ():
        with suppress(ValueError, TypeError, OverflowError):
            return max(read(str(text).strip()), 0)
    return None


def _number(text: str) -> float:
    number = float(text)
    if not (math.isfinite(number) or text.isdigit()):  # "inf", "nan"
        raise ValueError(text)
    number /= 1000 if number >= _IN_MILLISECONDS else 1
    return number - time.time() if number >= _IN_SECONDS else number


def _until_http_date(text: str) -> float:
    date = parsedate_tz(text)
    if date is None:
        raise ValueError(text)
    return mktime_tz(date) - time.time()


def _until_iso_date(text: str) -> float:
    return datetime.fromisoformat(text).timestamp() - time.time()
