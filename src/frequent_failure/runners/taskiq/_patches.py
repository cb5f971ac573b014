"""Where the adapter reaches into Taskiq, and why no public hook serves."""

import copy
import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from taskiq import BrokerMessage, TaskiqFormatter, TaskiqMessage

from .._plumbing.patching import Around, patch


def around_deliveries(broker: Any, around: Around) -> None:
    """An unknown task is dropped before any middleware runs."""
    patch(broker, "listen", around)


def decode_once(broker: Any) -> None:
    """A receiver takes only bytes, and a formatter may be slow, or able to fetch a payload once."""
    if not isinstance(broker.formatter, _DecodeOnce):
        broker.formatter = _DecodeOnce(broker.formatter)


class _DecodeOnce(TaskiqFormatter):
    """Hands the receiver the messages that we had to decode before it."""

    def __init__(self, original: TaskiqFormatter) -> None:
        self.original = original
        self._decoded: dict[bytes, TaskiqMessage] = {}

    def keep(self, data: bytes, message: TaskiqMessage) -> None:
        if len(self._decoded) < 1000:  # a receiver of the user's own may never ask for them
            self._decoded[data] = message

    def dumps(self, message: TaskiqMessage) -> BrokerMessage:
        return self.original.dumps(message)

    def loads(self, message: bytes) -> TaskiqMessage:
        return self._decoded.pop(message, None) or self.original.loads(message)


def in_place_of_on_error(retrier: Any, on_error: Callable[..., Any]) -> None:
    """One middleware has no way to keep an error from another."""
    retrier.on_error = functools.partial(on_error, retrier)


def sending_with(broker: Any, kick: Callable[..., Any]) -> Any:
    """A copy, for a kicker that must run the `pre_send` hooks. A kicker takes no delay."""
    ours = copy.copy(broker)
    ours.kick = kick
    return ours


async def as_published(broker: Any, message: BrokerMessage) -> tuple[Any, str]:
    """What RabbitMQ's broker would publish, and its routing key. It encodes and routes a message
    only as it sends it, so this has a copy stop short of that."""
    published = []

    async def publish(message: Any, routing_key: str) -> None:
        published.append((message, routing_key))

    async def get_exchange(*args: Any, **kwargs: Any) -> Any:
        return SimpleNamespace(publish=publish)

    dry = copy.copy(broker)
    dry.write_channel = SimpleNamespace(get_exchange=get_exchange)
    await dry.kick(message)
    return published[0]
