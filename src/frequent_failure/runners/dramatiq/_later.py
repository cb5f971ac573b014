"""Runs a Dramatiq message later, with Dramatiq's own delay, which keeps it in a worker's memory."""

import math
import sys
import time
from collections.abc import Mapping
from typing import Any

from .. import Waker
from .._plumbing.rabbitmq import WaitingQueue
from . import _patches

#: The option of a message that may be woken: its upstream.
HELD_FOR = "frequent_failure_held_for"
#: The option of a message that waits in hops: when it is really due.
DUE = "frequent_failure_due"


def later(broker: Any, message: Any, wait: float) -> None:
    if not is_on_rabbitmq(broker):
        broker.enqueue(message, delay=math.ceil(wait * 1000) or None)
        return
    if wait > (hop := WaitingQueue.hop):  # or RabbitMQ would close the channel
        message = message.copy(options={DUE: time.time() + wait})
    broker.queues_pending.add(message.queue_name)  # Dramatiq 1 would not notice that it is gone
    with _patches.confirming(broker) as confirming:
        confirming.enqueue(message, delay=math.ceil(min(wait, hop) * 1000) or None)


def is_on_rabbitmq(broker: Any) -> bool:
    rabbitmq = sys.modules.get("dramatiq.brokers.rabbitmq")
    return rabbitmq is not None and isinstance(broker, rabbitmq.RabbitmqBroker)


class DelayedOnRedis(Waker):
    """Watches the thread that keeps a queue's delayed messages.

    A consumer that loses Redis forgets them, though they stay in its name for as long as the worker
    lives. So we hand them back once it is connected again.
    """

    def __init__(self, thread: Any) -> None:
        super().__init__()
        self._thread, self._consumer, self._ticked = thread, None, 0.0
        self._kept: dict[str, Any] = {}
        _patches.around_deliveries(thread, self._on_message)
        _patches.around_each_turn(thread, self._on_turn)

    def wake(self, jobs: Mapping[str, float]) -> int:
        return _patches.make_due(
            self._thread, lambda message: message.message_id in jobs and HELD_FOR in message.options
        )

    def forget(self, message: Any) -> None:
        """It has been acknowledged."""
        if self._kept.pop(message.options["redis_message_id"], None) is not None:
            self._thread.consumer.prefetch -= HELD_FOR in message.options

    def _on_message(self, handle: Any, message: Any) -> None:
        key, options = message.options["redis_message_id"], message.options
        self._kept.pop(key, None)  # it was handed back, and is here again
        self._hand_back()
        if options.get("eta"):
            self._kept[key] = message
            if HELD_FOR in options:
                self._thread.consumer.prefetch += 1  # or other delayed messages would queue behind
                self.add(options[HELD_FOR], message.message_id)
        handle(message)

    def _on_turn(self, send_due: Any) -> None:
        self._hand_back()
        if (now := time.monotonic()) - self._ticked >= self.interval:
            self._ticked = now
            self.tick()
        send_due()

    def _hand_back(self) -> None:
        if (consumer := self._thread.consumer) is not self._consumer:
            consumer.requeue(list(self._kept.values()))  # which skips any that it has no more
            self._kept.clear()
            self._consumer = consumer
