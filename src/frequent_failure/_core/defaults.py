"""Rules that `install(default=...)` gives every job, after the job's own."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from .._base.records import Default
from .._classify.matchers import not_sent
from .._sentry import sdk
from .function import layers_of, rules_of
from .rules import RetryOn, Rule, Transient

# `functools.wraps` copies this outward, so it shows through other decorators.
_LEFT_OUT = "__frequent_failure_no_default__"


def no_default[F: Callable[..., Any]](function: F) -> F:
    """Leave this job out of `install(default=...)`. It goes below the runner's decorator."""
    setattr(function, _LEFT_OUT, True)
    return function


class Defaults:
    def __init__(self, default: Default = None) -> None:
        given = [] if default is None else default if isinstance(default, Iterable) else [default]
        self._rules = [rule for decorator in given for rule in _rules_in(decorator)]

    def __bool__(self) -> bool:
        return bool(self._rules)

    def rules_for(self, function: object) -> list[Rule]:
        if not self._rules or function is None or hasattr(sdk.unmonitored(function), _LEFT_OUT):
            return []
        if any(rule.on.has(not_sent) for rule in rules_of(function)):  # it must not run twice
            return [rule for rule in self._rules if not isinstance(rule, RetryOn)]
        return self._rules

    def cover(self, function: object) -> bool:
        """Whether the job has any rule, of its own or by default."""
        return bool(self.rules_for(function) or rules_of(function))

    def queues(self, function: object) -> set[str]:
        """Those that the job's rules send retries to."""
        rules = (*rules_of(function), *self.rules_for(function))
        return {rule.queue for rule in rules if isinstance(rule, RetryOn) and rule.queue}

    def budget(self, function: object, runners: int | None) -> int | None:
        """The most runs that any of the job's rules allows, or `None` if they set no limit.
        `runners` is the runner's own budget, which `transient` keeps."""
        budgets = [
            rule.attempts if isinstance(rule, RetryOn) else runners
            for rule in (*rules_of(function), *self.rules_for(function))
            if isinstance(rule, RetryOn) or (isinstance(rule, Transient) and rule.asks)
        ]
        return None if None in budgets else max(filter(None, budgets), default=None)


def _rules_in(decorator: Any) -> list[Rule]:
    def job() -> None: ...

    is_decorator = callable(decorator) and not isinstance(decorator, type)
    decorated = decorator(job) if is_decorator else None
    if not (rules := rules_of(decorated)):
        raise TypeError(f"default must be a rule such as transient(), or a list, not {decorator!r}")
    if any(layer.gate for layer in layers_of(decorated)):
        raise TypeError("a default rule cannot name an upstream: name it on the jobs that call it")
    # Nobody has said that these jobs are safe to run twice.
    return [replace(rule, asks=False) if isinstance(rule, Transient) else rule for rule in rules]
