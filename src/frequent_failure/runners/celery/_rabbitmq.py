"""What a worker does on RabbitMQ so that a task can wait as long as we asked.

RabbitMQ closes a channel that keeps a message for too long, so a wait goes in hops. Where the
prefetch count is fixed, it is spent in a `WaitingQueue`.
"""

import threading
import time
from typing import Any

from kombu import Consumer, Queue

from ..._base.log import log_and_suppress
from .._plumbing.rabbitmq import WaitingQueue
from . import _later, _patches
from ._brokers import Broker

#: How long the worker's loop waits for a confirmation, in seconds.
_PATIENCE = 1


class RabbitMq(Broker):
    def __init__(self, consumer: Any) -> None:
        super().__init__(consumer)
        is_fixed = consumer.connection.qos_semantics_matches_spec
        self._is_fixed = is_fixed or _later.has_quorum_queues(self._app)
        #: By the task's own queue. `None` where the broker refused.
        self._listeners: dict[str, Any] = {}
        #: When each message that is kept must move on.
        self._leaves_at: dict[Any, float] = {}
        self._unconfirmed: _Copy | None = None

    def divert(self, message: Any, wait: float) -> bool:
        queue = self.queue_of(message)
        if not (queue and self._takes_a_slot(message) and self._listen_for(queue)):
            return False
        return self._move(message, WaitingQueue("", queue).name)

    def keep(self, message: Any) -> None:
        can_leave = self._takes_a_slot(message) and self._listeners.get(str(self.queue_of(message)))
        self._leaves_at[message] = time.time() + (_PATIENCE if can_leave else WaitingQueue.hop)

    def hand_back(self, message: Any) -> None:
        if not self._move(message, self.queue_of(message)):
            self._receive_again(message)

    def tick(self) -> None:
        if (copy := self._unconfirmed) and not copy.is_alive():
            self._unconfirmed = None
            if not copy.settle():
                self._receive_again(copy.message)
        for queue in list(self._listeners):
            if not self._consumer.task_consumer.consuming_from(queue):  # `cancel_consumer`
                self._stop_listening(queue)
        if self._unconfirmed is None:
            self._hop()

    def stop(self) -> None:
        for queue in list(self._listeners):
            self._stop_listening(queue)

    def _takes_a_slot(self, message: Any) -> bool:
        return self._is_fixed and message.channel is self._consumer.task_consumer.channel

    def _hop(self) -> None:
        from celery.worker import state

        now, consumer = time.time(), self._consumer
        self._leaves_at = {m: at for m, at in self._leaves_at.items() if not m.acknowledged}
        if not (leaving := {message for message, at in self._leaves_at.items() if at <= now}):
            return
        for message in leaving:
            del self._leaves_at[message]
        for request, _ in _patches.take_from_timer(
            consumer.timer, lambda each: each.message in leaving
        ):
            state.task_ready(request)
            consumer.qos.decrement_eventually()
            # A copy, since a requeued message is as old as before, and a policy may drop it.
            queue = self.queue_of(request.message)
            if queue and self._is_fixed and self._listen_for(queue):
                queue = WaitingQueue("", queue).name
            if not (queue and self._move(request.message, queue)):
                self._receive_again(request.message)

    def _move(self, message: Any, queue: str | None) -> bool:
        """Return whether the message is off our hands.

        A broker that is short of memory blocks publishers until its consumers have caught up. So
        the loop does not wait long, and starts no other copy until this one is confirmed.
        """
        if self._unconfirmed is not None:
            return False
        (copy := _Copy(message, lambda: self._publish(message, queue))).start()
        copy.join(_PATIENCE)
        if not copy.is_alive():
            return copy.settle()
        self._unconfirmed = copy
        return True

    def _receive_again(self, message: Any) -> None:
        self._consumer.task_consumer.on_message(message)

    def _listen_for(self, queue: str) -> bool:
        from amqp.exceptions import AccessRefused, PreconditionFailed

        if queue in self._listeners or not self._consumer.task_consumer.consuming_from(queue):
            return self._listeners.get(queue) is not None
        waiting = WaitingQueue("", queue)
        try:
            with self._app.connection_for_write() as connection:  # a refusal closes it
                Queue(waiting.name, queue_arguments=waiting.arguments)(connection).declare()
        except (AccessRefused, PreconditionFailed) as refusal:
            waiting.warn_of(refusal)
            self._listeners[queue] = None
            return False
        accept = self._app.conf.accept_content
        self._listeners[queue] = listener = Consumer(None, accept=accept, auto_declare=False)
        # Not from inside a delivery, since others arrive while the broker answers.
        self._consumer.call_soon(self._listen, listener, waiting)
        return True

    def _listen(self, listener: Any, waiting: WaitingQueue) -> None:
        queue = waiting.routing_key

        def receive(message: Any) -> None:
            message.delivery_info["routing_key"] = queue  # where the task's own retry must go
            self._receive_again(message)

        def on_cancel(tag: str) -> None:
            """If somebody has deleted the queue, we have the only copies. Make it again."""
            if self._listeners.get(queue) is listener:
                del self._listeners[queue]
                self._leaves_at = dict.fromkeys(self._leaves_at, 0)

        if listener in self._listeners.values():  # or the worker has stopped
            listener.on_message = receive
            listener.revive(channel := self._consumer.connection.channel())
            listener.qos(prefetch_count=waiting.prefetch)
            listener.add_queue(Queue(waiting.name))
            listener.consume()
            channel.cancel_callbacks.update(dict.fromkeys(channel.callbacks, on_cancel))

    def _stop_listening(self, queue: str) -> None:
        if (listener := self._listeners.pop(queue)) and listener.channel:
            listener.cancel()


class _Copy(threading.Thread):
    is_sent = False

    def __init__(self, message: Any, publish: Any) -> None:
        super().__init__(daemon=True)
        self.message, self._publish = message, publish

    def run(self) -> None:
        with log_and_suppress("moving a task that waits"):
            self._publish()
            self.is_sent = True

    def settle(self) -> bool:
        if self.is_sent:
            with log_and_suppress("acknowledging a task that has moved"):
                self.message.ack()
        return self.is_sent
