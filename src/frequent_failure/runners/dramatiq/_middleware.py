"""The broker's other middleware, and what it hears of a message."""

from typing import Any

from dramatiq import Broker, Middleware
from dramatiq.middleware import CurrentMessage


def find(broker: Broker, kind: type) -> Any:
    return next((each for each in broker.middleware if isinstance(each, kind)), None)


def keep_from(broker: Broker, kind: type, message: Any) -> Any:
    """Return the middleware of this kind, if any, which will not hear how this message ended."""
    vars(message).setdefault("frequent_failure_kept_from", set()).add(kind)
    middleware = find(broker, kind)
    if middleware is not None and not hasattr(middleware, "_frequent_failure"):
        original = middleware.after_process_message

        def after_process_message(broker: Broker, message: Any, **outcome: Any) -> None:
            if not is_kept_from(kind, message):
                original(broker, message, **outcome)

        middleware.after_process_message, middleware._frequent_failure = after_process_message, True
    return middleware


def is_kept_from(kind: type, message: Any) -> bool:
    return kind in vars(message).get("frequent_failure_kept_from", ())


def misses_skips(middleware: Any) -> bool:
    """It cleans up only after a message that is processed, as a discarded one would have been."""
    kind = type(middleware)
    is_built_in = any(base.__module__.startswith("dramatiq.") for base in kind.__mro__[:-2])
    return kind.after_skip_message is Middleware.after_skip_message and (
        not is_built_in or isinstance(middleware, CurrentMessage)
    )
