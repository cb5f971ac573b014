"""A decorated function and its stack of rules."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .._base.chains import leaves
from .._base.text import name_of_function
from .._sentry import sdk
from .rules import DiscardOn, Rule
from .wrapper import unwrap

if TYPE_CHECKING:
    from .scope import Follower

#: Called as each call starts, with its arguments. It may raise in place of the function.
type Gate = Callable[[DecoratedFunction, tuple[Any, ...], Mapping[str, Any]], None]

# `functools.wraps` copies this outward, so it shows through other decorators.
ATTRIBUTE = "__frequent_failure__"


class DecoratedFunction:
    wrapper: Callable[..., Any]
    #: Who must hear how each of its calls ends, for as long as this is set.
    follower: type[Follower] | None = None

    def __init__(
        self, original: Callable[..., Any], rules: tuple[Rule, ...], gate: Gate | None
    ) -> None:
        self.original, self.rules, self.gate = original, rules, gate
        self.name = name_of_function(original)
        self.is_async = inspect.iscoroutinefunction(original) or inspect.iscoroutinefunction(
            type(original).__call__
        )
        self.signature = _signature(original)


def rule_for(rules: Sequence[Rule], error: BaseException) -> Rule | None:
    """The first of these that matches the error."""
    chosen = []
    for leaf in map(unwrap, leaves(error)):
        place = next((n for n, rule in enumerate(rules) if rule.matches(leaf)), None)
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
    function = sdk.unmonitored(function)
    while isinstance(layer := getattr(function, ATTRIBUTE, None), DecoratedFunction):
        yield layer
        function = layer.original


def rules_of(function: object) -> list[Rule]:
    """Nearest first."""
    return [rule for layer in reversed([*layers_of(function)]) for rule in layer.rules]
