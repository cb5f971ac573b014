"""The worker's part in waiting: it puts back tasks that it lacks, holds or got early."""

import functools
import re
import time
from typing import Any

from celery import bootsteps

from .. import SINCE, log_and_suppress
from . import _held, _kills
from ._later import eta_of, later, send_due, wait_left

_POLL = 0.25


class PutBack(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.consumer.connection:Connection",)
    _poller: Any = None
    _rests_until = 0.0

    def __init__(self, consumer: Any, **_: Any) -> None:
        self._consumer = consumer
        # Only now, since Sentry misses a worker whose modules were imported before its `init`.
        _kills.watch(t for t in consumer.app.tasks.values() if hasattr(t, "_frequent_failure"))
        # The `task_unknown` signal comes too late, after the message is rejected.
        self._reject, consumer.on_unknown_task = consumer.on_unknown_task, self._on_unknown
        create = consumer.create_task_handler
        consumer.create_task_handler = lambda: functools.partial(self._on_message, create())

    def start(self, consumer: Any) -> None:
        if consumer.connection.transport.driver_type == "redis":
            self._poller = consumer.timer.call_repeatedly(_POLL, self._poll)

    def stop(self, consumer: Any) -> None:
        if self._poller is not None:
            self._poller.cancel()

    shutdown = stop

    def _poll(self) -> None:
        if time.monotonic() >= self._rests_until:
            self._rests_until = time.monotonic() + 5  # if Redis fails
            with log_and_suppress("sending delayed tasks"):
                send_due(self._consumer.connection.default_channel)
                self._rests_until = 0

    def _on_message(self, handle: Any, message: Any) -> Any:
        headers = message.headers or {}
        headers = headers if wait_left(headers) > 1 else _held.renewed(headers)
        is_sent = False
        if headers and (queue := self._queue_of(message)):
            with log_and_suppress("putting back a task that came early or is held"):
                is_sent = self._publish(message, queue, headers, wait_left(headers))
        return message.ack() if is_sent else handle(message)

    def _on_unknown(self, body: Any, message: Any, error: KeyError) -> None:
        unknown, queue = self._consumer.app._frequent_failure, self._queue_of(message)
        headers = message.headers or {}
        # A job is not late before it is due.
        since = max(unknown.since(headers.get(SINCE)), min(eta_of(headers), time.time()))
        send = functools.partial(self._put_back, message, queue, {**headers, SINCE: since})
        name, task_id = error.args[0], headers.get("id")
        try:
            if unknown and queue and unknown.put_back(name, since, error, send, id=task_id):
                return
        except Exception:  # which is reported. The broker may yet keep it.
            message.requeue()
        else:
            self._reject(body, message, error)

    def _put_back(self, message: Any, queue: Any, headers: Any, wait: float) -> None:
        consumer, connection = self._consumer, self._consumer.connection
        if self._publish(message, queue, headers, wait):
            message.ack()
            return

        def release() -> None:
            if consumer.connection is connection:  # or else the broker has taken it back
                is_sent = False
                with log_and_suppress("putting back an unknown task"):
                    is_sent = self._publish(message, queue, headers, 0)
                _ = message.ack() if is_sent else message.requeue()
                consumer.qos.decrement_eventually()

        # This broker cannot delay, so hold the task as Celery holds one with a countdown.
        options = consumer.app.conf.broker_transport_options
        consumer.qos.increment_eventually()
        consumer.timer.call_after(min(wait, options.get("visibility_timeout", 3600) / 2), release)

    def _publish(self, message: Any, queue: str, headers: Any, wait: float) -> bool:
        """The same bytes again. Return whether the broker could take them with that wait."""
        kept = ("correlation_id", "reply_to", "priority", "delivery_mode")
        options = {
            **{name: value for name, value in message.properties.items() if name in kept},
            **{"exchange": "", "routing_key": queue, "headers": dict(headers), "retry": True},
            "retry_policy": {"max_retries": 1},
            "content_type": message.content_type,
            "content_encoding": message.content_encoding,
            "compression": headers.get("compression"),
        }
        with self._consumer.app.producer_or_acquire() as producer:
            if wait:
                return later(producer, wait, message.body, options, replaces=message)
            producer.publish(message.body, **options)
        return True

    def _queue_of(self, message: Any) -> str | None:
        """Its own queue, since its exchange may feed others. A broadcast is not put back."""
        exchange, key = map(message.delivery_info.get, ("exchange", "routing_key"))
        if not exchange:
            return str(key)
        routes = [
            (not _matches(route.routing_key, key), str(queue.name))
            for queue in self._consumer.task_consumer.queues
            for route in queue.bindings or [queue]
            if route.exchange.name == exchange and route.exchange.type != "fanout"
        ]
        return min(routes)[1] if routes else None


def _matches(binding: str | None, key: str | None) -> bool:
    """As a topic exchange does, whose `*` is one word and `#` any number."""
    words = {"*": r"\.[^.]*", "#": r"(\.[^.]*)*"}
    pattern = (words.get(word) or re.escape(f".{word}") for word in (binding or "").split("."))
    return bool(re.fullmatch("".join(pattern), f".{key or ''}"))
