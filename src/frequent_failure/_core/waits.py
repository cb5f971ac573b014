"""How long `retry_on` waits."""

import inspect
import random
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Literal

lazy from tenacity import RetryCallState, Retrying
lazy from tenacity.wait import wait_base

from .._base.log import log_and_suppress
from .._base.records import Duration
from .._base.text import package_of
from .._classify.root_cause import retry_after

type Wait = Duration | Literal["exponentially_longer"] | Callable[[int], Duration] | wait_base

WAIT = 3
#: The cap on what the user has not worked out: `Retry-After`, and our own growing waits.
MAX_WAIT = 1800
_YEAR = 365 * 86400


def seconds(value: object, name: str) -> float:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, (int, float)):
        raise TypeError(f"{name} must be a number of seconds or a timedelta, not {value!r}")
    if not 0 <= number <= _YEAR:
        raise ValueError(f"{name} must be from 0 seconds to a year, not {value!r}")
    return float(number)


class Backoff:
    def __init__(self, wait: Wait, jitter: float, max_wait: Duration | None) -> None:
        if not (isinstance(jitter, (int, float)) and 0 <= jitter <= 1):
            raise ValueError(f"jitter is a share of the wait, from 0 to 1, not {jitter!r}")
        self._max = MAX_WAIT if max_wait is None else seconds(max_wait, "max_wait")
        self._own_max = _YEAR if max_wait is None else self._max
        self._jitter = jitter
        self._wait: Any = wait
        if isinstance(wait, str):
            if re.split(r"[\s_-]+", wait.strip().lower()) != ["exponentially", "longer"]:
                raise ValueError(
                    f"wait={wait!r} is not known: "
                    "use seconds, a timedelta, 'exponentially_longer' or a function"
                )
        elif isinstance(wait, type) or inspect.iscoroutinefunction(wait):
            raise TypeError("wait must be a plain function, or a strategy such as wait_fixed(2)")
        elif not callable(wait):
            self._wait = seconds(wait, "wait")

    def after(self, attempt: int, error: BaseException) -> float:
        """The seconds between run `attempt`, which raised `error`, and the next."""
        floor = 0.0
        with log_and_suppress("reading Retry-After"):
            # Or every job that got the same answer would return in the same instant.
            floor = min(retry_after(error), self._max) * self._stretch()
        with log_and_suppress("the wait function"):
            return max(self._planned(attempt, error), floor)
        return max(min(WAIT, self._max), floor)

    def _stretch(self) -> float:
        return 1 + random.random() * self._jitter

    def _planned(self, attempt: int, error: BaseException) -> float:
        wait, stretch = self._wait, self._stretch()
        if isinstance(wait, float):
            return wait * stretch
        if isinstance(wait, str):
            return min((attempt**4 + 2) * stretch, self._max)
        is_strategy = any(package_of(base) == "tenacity" for base in type(wait).__mro__)
        planned = wait(_tenacity_state(attempt, error) if is_strategy else attempt)
        if isinstance(planned, timedelta):
            planned = planned.total_seconds()
        return seconds(min(planned, self._own_max), "the wait")


def _tenacity_state(attempt: int, error: BaseException) -> object:
    state = RetryCallState(Retrying(), None, (), {})
    state.attempt_number = attempt
    state.set_exception((type(error), error, error.__traceback__))
    return state
