"""Puts back the tasks that a Celery worker does not know."""

import time
from datetime import datetime
from typing import Any

from celery import bootsteps

from .. import SINCE, log_and_suppress


class PutBack(bootsteps.Step):  # type: ignore[misc]
    """Holds an unknown task as Celery holds one with a countdown: unacknowledged, so that the
    broker has it back if this worker stops. Then it publishes the same bytes again."""

    def __init__(self, consumer: Any, **_: Any) -> None:
        self._consumer = consumer
        self._original = consumer.on_unknown_task
        # The `task_unknown` signal comes too late, after the message is rejected.
        consumer.on_unknown_task = self._on_unknown

    def _on_unknown(self, body: Any, message: Any, error: KeyError) -> None:
        consumer = self._consumer
        unknown, queue = consumer.app._frequent_failure, self._queue_of(message)
        since = unknown.since(message.headers.get(SINCE))
        with log_and_suppress("reading a task's ETA"):  # a job is not late before it is due
            if eta := message.headers.get("eta"):
                since = max(since, min(datetime.fromisoformat(eta).timestamp(), time.time()))
        if (
            not (unknown and queue)
            or (wait := unknown.wait(error.args[0], since, error, id=message.headers.get("id")))
            is None
        ):
            self._original(body, message, error)
            return
        # Held past its visibility timeout, a message is handed out a second time.
        options = consumer.app.conf.broker_transport_options
        wait = min(wait, options.get("visibility_timeout", 3600) / 2)
        consumer.qos.increment_eventually()
        consumer.timer.call_after(wait, self._publish, (message, queue, since, consumer.connection))

    def _queue_of(self, message: Any) -> str | None:
        """Its own queue, since its exchange may feed others. A broadcast is not put back."""
        exchange, key = map(message.delivery_info.get, ("exchange", "routing_key"))
        if not exchange:
            return str(key)
        queues = [
            queue
            for queue in self._consumer.task_consumer.queues
            if exchange in [route.exchange.name for route in queue.bindings or [queue]]
            and getattr(queue.exchange, "type", None) != "fanout"
        ]
        queues.sort(key=lambda queue: queue.routing_key != key)
        return str(queues[0].name) if queues else None

    def _publish(self, message: Any, queue: str, since: float, connection: Any) -> None:
        consumer = self._consumer
        if consumer.connection is not connection or consumer.blueprint.state != bootsteps.RUN:
            return  # the broker has taken it back
        kept = ("correlation_id", "reply_to", "priority", "delivery_mode")
        properties = {name: value for name, value in message.properties.items() if name in kept}
        published = False
        with (
            log_and_suppress("putting back an unknown task"),
            consumer.app.producer_or_acquire() as producer,
        ):
            producer.publish(
                message.body,
                exchange="",
                routing_key=queue,
                headers={**message.headers, SINCE: since},
                content_type=message.content_type,
                content_encoding=message.content_encoding,
                compression=message.headers.get("compression"),
                **properties,
            )
            published = True
        if published:
            message.ack()
        else:
            message.requeue()
        consumer.qos.decrement_eventually()
