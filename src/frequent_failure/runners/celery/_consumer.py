"""The worker's part in a wait that we asked for, and in a task that it lacks."""

import functools
import time
from datetime import UTC, datetime
from typing import Any

from celery import bootsteps
from kombu.common import ignore_errors

from ..._base.log import log_and_suppress
from .. import UnknownJobs
from . import _kills, _patches
from ._brokers import Broker, Redis, Sqs
from ._later import HELD_FOR, WAITS, driver, due, is_fifo, visibility_timeout
from ._rabbitmq import RabbitMq
from ._timer import TimerWaker


class Waiting(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.consumer.tasks:Tasks",)
    _ticker: Any = None

    def __init__(self, consumer: Any, **_: Any) -> None:
        self._consumer, self._waker = consumer, TimerWaker(consumer)
        # Only now, since Sentry misses a worker whose modules were imported before its `init`.
        ours = (task for task in consumer.app.tasks.values() if hasattr(task, "_frequent_failure"))
        _kills.watch(ours, Broker(consumer).queue_of)
        _patches.intercept_messages(consumer, self._on_message, self._on_unknown)

    def start(self, consumer: Any) -> None:
        kinds = {"amqp": RabbitMq, "redis": Redis, "sqs": Sqs}
        self._broker: Broker = kinds.get(driver(consumer.app), Broker)(consumer)
        self._ticker = consumer.timer.call_repeatedly(
            self._waker.interval, self._tick, [self._broker]
        )

    def stop(self, consumer: Any) -> None:
        if self._ticker is not None:
            self._ticker.cancel()
            self._ticker = None
            ignore_errors(consumer, self._broker.stop)

    shutdown = stop

    def _tick(self, broker: Broker) -> None:
        if self._ticker is None or broker is not self._broker:  # gevent's timer outlives `cancel`
            return
        with log_and_suppress("keeping tasks waiting"):
            self._waker.tick(self._waker.room())
            broker.tick()

    def _on_message(self, handle: Any, message: Any) -> Any:
        headers = message.headers
        if not (headers and WAITS in headers and "id" in headers):
            return handle(message)
        if (wait := due(headers) - time.time()) > 1:
            with log_and_suppress("sending a task to wait"):
                if self._broker.divert(message, wait):
                    return None
        theirs = headers.get("eta")
        is_due = wait <= 0
        moment = datetime.fromtimestamp(due(headers), UTC)
        headers["eta"] = None if is_due else moment.isoformat()
        try:
            handle(message)
        finally:
            headers["eta"] = theirs
        if not is_due:
            self._broker.keep(message)
            if HELD_FOR in headers:
                self._waker.add(headers[HELD_FOR], headers["id"])
        return None

    def _on_unknown(self, reject: Any, body: Any, message: Any, error: KeyError) -> None:
        unknown, headers = self._consumer.app._frequent_failure.unknown, message.headers
        can_wait = unknown and self._ticker and self._broker.queue_of(message)
        if not can_wait or is_fifo(message.delivery_info):
            reject(body, message, error)
            return
        # A job is not late before it is due.
        since = max(unknown.since(headers.get(UnknownJobs.SINCE)), min(due(headers), time.time()))
        headers[UnknownJobs.SINCE] = since
        name, send = error.args[0], functools.partial(self._put_back, message)
        try:
            if unknown.put_back(name, since, error, send, id=headers.get("id")):
                return
        except Exception:  # which is reported. The broker may yet keep it.
            message.requeue()
        else:
            reject(body, message, error)

    def _put_back(self, message: Any, wait: float) -> None:
        consumer, broker = self._consumer, self._broker
        if broker.divert(message, wait):
            return

        def hand_back() -> None:
            if self._ticker is None or self._broker is not broker:  # the broker has taken it back
                return
            consumer.qos.decrement_eventually()
            with log_and_suppress("putting back an unknown task"):
                return broker.hand_back(message)
            message.requeue()

        # As Celery keeps a task with a countdown.
        consumer.qos.increment_eventually()
        consumer.timer.call_after(min(wait, visibility_timeout(consumer.app) / 2), hand_back)
