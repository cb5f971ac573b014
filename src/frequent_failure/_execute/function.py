"""A decorated function and its stack of rules."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from .._base.chains import leaves
from .._error.wrapper import unwrap
from .._rules.rules import DiscardOn, RetryOn, Rule
from .._rules.upstream import MAX_NAME
from .._upstreams.call import UpstreamCall

# `functools.wraps` copies this outward, so it shows through other decorators.
ATTRIBUTE = "__frequent_failure__"


class DecoratedFunction:
    wrapper: Callable[..., Any]
    #: The original, behind its upstreams' gate if it has any.
    gated: Callable[..., Any]

    def __init__(self, original: Callable[..., Any], rules: tuple[Rule, ...]) -> None:
        self.original = original
        self.rules = rules
        named = getattr(original, "func", original)  # a partial
        named = named if hasattr(named, "__qualname__") else type(named)
        self.name = f"{named.__module__}.{named.__qualname__}"
        self.is_async = inspect.iscoroutinefunction(original) or inspect.iscoroutinefunction(
            type(original).__call__
        )
        self.signature = _signature(original)

    def upstream_calls(
        self, args: tuple[Any, ...] | None, kwargs: Mapping[str, Any]
    ) -> dict[Rule, UpstreamCall]:
        return {
            rule: UpstreamCall(*named, self.name[:MAX_NAME])
            for rule in self.rules
            if rule.upstream and (named := rule.upstream.resolve(args, kwargs))
        }


def rule_for(rules: Sequence[Rule], error: BaseException) -> Rule | None:
    """The first of these that lists the error."""
    chosen = []
    for leaf in map(unwrap, leaves(error)):
        place = next((n for n, rule in enumerate(rules) if rule.lists(leaf)), None)
        if place is None:
            return None
        chosen.append((isinstance(rules[place], DiscardOn), place))
    # A group is discarded only if none of it is worth another try.
    return rules[min(chosen)[1]]


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    with suppress(ValueError):  # some builtins have none
        # An annotation may name what is never imported.
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return None


def layers_of(function: object) -> Iterator[DecoratedFunction]:
    """Several, if other decorators stand between ours."""
    while isinstance(layer := getattr(function, ATTRIBUTE, None), DecoratedFunction):
        yield layer
        function = layer.original


def rules_of(function: object) -> list[Rule]:
    """Nearest first."""
    return [rule for layer in reversed([*layers_of(function)]) for rule in layer.rules]


def queues_of(function: object, defaults: Any = None) -> set[str]:
    """The queues that a job's rules send retries to."""
    rules = rules_of(function) + (defaults.rules_for(function) if defaults else [])
    return {rule.queue for rule in rules if isinstance(rule, RetryOn) and rule.queue}
