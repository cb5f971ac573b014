"""Runs a Dramatiq message later.

Dramatiq's own delay keeps a message unacknowledged in a worker. That is sound on Redis, but
RabbitMQ closes the channel after its `consumer_timeout`, so there it waits in a `DelayQueue`.
"""

import copy
import math
import sys
from contextlib import suppress
from functools import cache
from typing import Any

from .. import DelayQueue


def later(broker: Any, message: Any, wait: float) -> Any:
    millis = math.ceil(wait * 1000)
    rabbitmq = sys.modules.get("dramatiq.brokers.rabbitmq")
    if millis and rabbitmq and isinstance(broker, rabbitmq.RabbitmqBroker):
        rerouted = copy.copy(broker)  # for its reconnecting, and its middleware
        rerouted.__class__, rerouted.millis = _rerouting(broker.__class__), millis
        with suppress(_Refused):
            return rerouted.enqueue(message)
    return broker.enqueue(message, delay=millis or None)


class Delaying:
    """The broker, as the `Retries` middleware sees it."""

    def __init__(self, broker: Any) -> None:
        self._broker = broker

    def __getattr__(self, name: str) -> Any:
        return getattr(self._broker, name)

    def enqueue(self, message: Any, *, delay: int | None = None) -> Any:
        return later(self._broker, message, (delay or 0) / 1000)


def keep_through_reconnects(thread: Any) -> None:
    """A consumer that loses Redis forgets its delayed messages, though they stay in its name for as
    long as the worker lives. Hand them back once it is connected again."""
    held: dict[str, Any] = {}
    holder = None
    take, finish = thread.handle_message, thread.post_process_message
    send_due = thread.handle_delayed_messages

    def hand_back() -> None:
        nonlocal holder
        if thread.consumer is not holder:
            thread.consumer.requeue(list(held.values()))  # which skips any that it has no more
            held.clear()
            holder = thread.consumer

    def handle_message(message: Any) -> None:
        held.pop(message.options["redis_message_id"], None)  # it was handed back, and is here again
        hand_back()
        if message.options.get("eta"):
            held[message.options["redis_message_id"]] = message
        take(message)

    def post_process_message(message: Any) -> None:
        finish(message)
        held.pop(message.options["redis_message_id"], None)

    def handle_delayed_messages() -> None:
        hand_back()
        send_due()

    thread.handle_message, thread.post_process_message = handle_message, post_process_message
    thread.handle_delayed_messages = handle_delayed_messages


class _Refused(Exception):
    """This user may not declare the queue, so Dramatiq's own delay must do."""


@cache
def _rerouting(kind: Any) -> type:
    channel = kind.channel.getter(lambda self: _Channel(kind.channel.fget(self), self.millis))
    return type(kind.__name__, (kind,), {"channel": channel})


class _Channel:
    def __init__(self, channel: Any, millis: int) -> None:
        self._channel, self._millis = channel, millis

    def __getattr__(self, name: str) -> Any:
        return getattr(self._channel, name)

    def basic_publish(self, exchange: str, properties: Any, **message: Any) -> None:
        queue = DelayQueue.for_wait(self._millis / 1000, exchange)
        _declare(self._channel.connection, queue)
        properties.expiration = str(self._millis)
        self._channel.basic_publish(exchange=queue.name, properties=properties, **message)


def _declare(connection: Any, queue: DelayQueue) -> None:
    from pika.exceptions import ChannelClosedByBroker

    declared = vars(connection).setdefault("_frequent_failure", {})
    if queue.name not in declared:
        try:
            with connection.channel() as channel:  # a refusal closes it
                channel.exchange_declare(queue.name, "fanout", durable=True)
                channel.queue_declare(queue.name, durable=True, arguments=queue.arguments)
                channel.queue_bind(queue.name, queue.name)
            declared[queue.name] = True
        except ChannelClosedByBroker as refusal:
            queue.warn_of(refusal)
            declared[queue.name] = False
    if not declared[queue.name]:
        raise _Refused
