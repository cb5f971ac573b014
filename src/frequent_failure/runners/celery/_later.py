"""Publishes a task that we have asked to run later, with Celery's own countdown.

A worker without this library can take it. So the countdown is no longer than the broker lets a
worker keep a message, and the time that it is really due goes in a header.
"""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from celery import Task
from kombu.pools import producers

from ..._base.log import log_and_suppress

#: The header of a task whose wait we chose: when it is due, or `True` if that is its ETA.
WAITS = "frequent_failure_waits"
#: The header of a task that may be woken: its upstream.
HELD_FOR = "frequent_failure_held_for"
#: With one that an earlier release added.
HEADERS = WAITS, HELD_FOR, "frequent_failure_ticket"
#: The most that SQS delays a message, and half of RabbitMQ's usual `consumer_timeout`.
LONGEST_COUNTDOWN = 900

_is_sending: ContextVar[bool] = ContextVar("frequent_failure.celery.sending", default=False)


def driver(app: Any) -> str:
    return str(app.pool.connection.transport.driver_type)


def visibility_timeout(app: Any) -> float:
    return float(app.conf.broker_transport_options.get("visibility_timeout") or 3600)


def is_fifo(delivery_info: Any) -> bool:
    """SQS can delay no single message on such a queue."""
    return str((delivery_info or {}).get("routing_key")).endswith(".fifo")


def has_quorum_queues(app: Any) -> bool:
    arguments = (queue.queue_arguments or {} for queue in app.amqp.queues.values())
    return any(each.get("x-queue-type") == "quorum" for each in arguments)


def can_wake(app: Any) -> bool:
    """Whether a countdown waits in a worker's timer, and leaves that worker free."""
    if app.conf.task_protocol == 1 or app.conf.get("worker_eta_task_limit"):
        return False
    if driver(app) != "amqp":
        return driver(app) == "redis"
    is_direct = all(queue.exchange.type == "direct" for queue in app.amqp.queues.values())
    return is_direct or not has_quorum_queues(app)  # or it is in native delayed delivery


def send_later(task: Any, held_for: str | None, args: Any, kwargs: Any, **options: Any) -> Any:
    app, request = task.app, task.request
    queue = {"routing_key": options.get("queue") or options.get("routing_key")}
    if group := (request.properties or {}).get("MessageGroupId"):
        options["MessageGroupId"] = group
    if app.conf.task_protocol == 1 or is_fifo(queue):
        return send(task, args, kwargs, **options)
    wait = options.get("countdown") or max(timestamp(options.get("eta")) - time.time(), 0)
    ours = {WAITS: time.time() + wait, **({HELD_FOR: held_for} if held_for else {})}
    options.update(headers={**(options.get("headers") or {}), **ours}, eta=None, countdown=wait)
    if driver(app) == "redis":
        options["countdown"] = min(wait, visibility_timeout(app) / 2)
    elif driver(app) in ("amqp", "sqs"):
        options["countdown"] = min(wait, LONGEST_COUNTDOWN)
    if driver(app) == "sqs":  # where a worker that kept the message would be handed it again
        options["DelaySeconds"] = sqs_delay(wait)
    return send(task, args, kwargs, **options)


def sqs_delay(wait: float) -> int:
    return min(math.ceil(wait), LONGEST_COUNTDOWN)


def send(task: Any, args: Any, kwargs: Any, **options: Any) -> Any:
    """Past the task's own `apply_async`, to which a copy of a running task may be a duplicate."""
    with confirming(task.app) as (producer, checks):
        return Task.apply_async(task, args, kwargs, **{**options, **checks, "producer": producer})


def republish(app: Any, message: Any, headers: Any, queue: str | None, **options: Any) -> None:
    """The same bytes again."""
    kept = ("correlation_id", "reply_to", "priority", "delivery_mode", "MessageGroupId")
    options = {name: value for name, value in message.properties.items() if name in kept} | options
    with confirming(app) as (producer, checks):
        producer.publish(
            message.body,
            exchange="",
            routing_key=queue,
            # RabbitMQ drops a message that its headers show to be going round in circles.
            headers={k: v for k, v in headers.items() if "-death" not in k},
            content_type=message.content_type,
            content_encoding=message.content_encoding,
            compression=headers.get("compression"),
            retry=True,
            retry_policy={"max_retries": 1},
            **options,
            **checks,
        )


@contextmanager
def confirming(app: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """A producer, and the options with which it raises unless a queue has taken the message."""
    if driver(app) != "amqp":
        with app.producer_or_acquire() as producer:
            yield producer, {}
        return
    connection = app.connection_for_write(transport_options={"confirm_publish": True})
    with producers[connection].acquire(block=True) as producer:
        token = _is_sending.set(True)
        try:
            yield producer, {"mandatory": True}
        except BaseException:
            producer.connection.collect()  # a late answer would pass for the next message's
            raise
        finally:
            _is_sending.reset(token)


def forget_the_wait(request: Any) -> None:
    """A task that runs must not hand these on to a retry of its own."""
    for headers in (request.headers, request.headers.get("headers") or {}):  # Sentry's copy
        for name in HEADERS:
            headers.pop(name, None)


def due(headers: Any) -> float:
    ours = headers.get(WAITS)
    return max(ours if isinstance(ours, float) else 0, timestamp(headers.get("eta")))


def timestamp(moment: datetime | str | None) -> float:
    with log_and_suppress("reading a task's time"):
        moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
        return moment.timestamp() if moment else 0
    return 0


def unless_we_free_the_slot(record: logging.LogRecord) -> bool:
    """Celery warns that a countdown on a quorum queue holds the worker. Ours does not."""
    return not (_is_sending.get() and str(record.msg).startswith("Direct exchanges are not"))
