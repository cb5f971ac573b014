"""A decorated function and its stack of rules."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ._chains import follow, leaves
from ._error import unwrap
from ._failure import Failure, failure_of
from ._log import Shield
from ._plugins import is_control_flow
from ._policy import Rule
from ._safety_net import Watch

# `functools.wraps` copies this outward, so it shows through other decorators.
ATTRIBUTE = "__frequent_failure__"


class Guard:
    wrapper: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], rules: tuple[Rule, ...]) -> None:
        self.function = function
        self.rules = rules
        named = getattr(function, "func", function)  # a partial
        named = named if hasattr(named, "__qualname__") else type(named)
        self.name = f"{named.__module__}.{named.__qualname__}"
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
            type(function).__call__
        )
        self.signature = None
        with suppress(ValueError):  # some builtins have none
            self.signature = inspect.signature(function)
        self.watch = Watch(self.signature)

    def match(
        self, raised: BaseException, since: int, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Failure | None:
        """The failure that `raised` is to these rules, or `None` if they do not list it."""
        with Shield("matching an error"):
            if (below := failure_of(raised, since)) and below.rule in rules_of(self.function):
                return None  # the rule nearest the function has it
            error = unwrap(raised)
            if (rule := self.rule_for(error)) is None:
                return None
            failure = Failure(error, self.name, rule, args, kwargs)
            for link in follow(raised, lambda link: link.__cause__):
                for leaf in (link, *leaves(link)):
                    if inner := failure_of(leaf, since):
                        failure.take_over(inner)
            return failure
        return None

    def rule_for(self, error: BaseException) -> Rule | None:
        chosen = []
        for leaf in map(unwrap, leaves(error)):
            place = next((n for n, rule in enumerate(self.rules) if rule.lists(leaf)), None)
            if place is None or is_control_flow(type(leaf)):
                return None
            chosen.append((self.rules[place].verb == "discard_on", place))
        # A group is discarded only if none of it is worth another try.
        return self.rules[min(chosen)[1]]


def guards_of(function: object) -> Iterator[Guard]:
    """A function's own guards: several, if other decorators stand between ours."""
    while isinstance(guard := getattr(function, ATTRIBUTE, None), Guard):
        yield guard
        function = guard.function


def rules_of(function: object) -> list[Rule]:
    return [rule for guard in guards_of(function) for rule in guard.rules]


def queues_of(function: object) -> set[str]:
    """The queues that a job's rules send retries to."""
    return {rule.queue for rule in rules_of(function) if rule.queue}
