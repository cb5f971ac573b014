"""The broker's other middleware, and what it hears of a message."""

from typing import Any

from dramatiq import Broker, Middleware
from dramatiq.middleware import CurrentMessage


def find(broker: Broker, kind: type) -> Any:
    return next((each for each in broker.middleware if isinstance(each, kind)), None)


def misses_skips(middleware: Any) -> bool:
    """It cleans up only after a message that is processed, as a discarded one would have been."""
    kind = type(middleware)
    is_built_in = any(base.__module__.startswith("dramatiq.") for base in kind.__mro__[:-2])
    return kind.after_skip_message is Middleware.after_skip_message and (
        not is_built_in or isinstance(middleware, CurrentMessage)
    )
