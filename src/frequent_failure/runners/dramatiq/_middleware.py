"""The broker's other middleware, and what it hears of a message."""

from collections.abc import Callable
from typing import Any

from dramatiq import Broker, Middleware
from dramatiq.middleware import CurrentMessage


def find(broker: Broker, kind: type) -> Any:
    return next((each for each in broker.middleware if isinstance(each, kind)), None)


def in_place_of(middleware: Any, message: Any, action: Callable[[], object]) -> None:
    """When this middleware's turn comes to hear how the message ended, do `action` instead."""
    vars(message).setdefault("frequent_failure_actions", {})[middleware] = action
    if not hasattr(middleware, "_frequent_failure"):
        original = middleware.after_process_message

        def after_process_message(broker: Broker, message: Any, **outcome: Any) -> None:
            if ours := vars(message).get("frequent_failure_actions", {}).pop(middleware, None):
                ours()
            else:
                original(broker, message, **outcome)

        middleware.after_process_message, middleware._frequent_failure = after_process_message, True


def misses_skips(middleware: Any) -> bool:
    """It cleans up only after a message that is processed, as a discarded one would have been."""
    kind = type(middleware)
    is_built_in = any(base.__module__.startswith("dramatiq.") for base in kind.__mro__[:-2])
    return kind.after_skip_message is Middleware.after_skip_message and (
        not is_built_in or isinstance(middleware, CurrentMessage)
    )
