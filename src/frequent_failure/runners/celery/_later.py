"""Runs a Celery task later.

Celery's own countdown keeps a message unacknowledged in a worker, where it takes up a slot, and is
handed out again after the broker's timeout. Ours waits in the broker, and keeps its ETA as a floor.
"""

import functools
import math
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from celery import Task
from kombu import Exchange, Queue
from kombu.common import maybe_declare
from kombu.utils.json import dumps

from .. import DelayQueue, log_and_suppress

#: The header of a task whose ETA we chose.
WAITS = "frequent_failure_waits"
#: The longest that SQS delays a message. A task that arrives early is sent round again.
SQS_DELAY = 900

_KEY = "frequent_failure:celery:delayed"
_BATCH = 500
# One step, so that no crash loses or doubles a task. An entry is its list's key and its message.
_SEND_DUE = f"""
local due = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'LIMIT', 0, {_BATCH})
for _, entry in ipairs(due) do
    local gap = string.find(entry, '\\0', 1, true)
    redis.call('LPUSH', string.sub(entry, 1, gap - 1), string.sub(entry, gap + 1))
    redis.call('ZREM', KEYS[1], entry)
end
"""


def enable(app: Any, request: Any) -> None:
    """Have this task's retry, however its class goes about that, published by `later`."""
    request.headers = {**(request.headers or {}), WAITS: True}
    original = app.amqp.send_task_message

    def send_task_message(producer: Any, *args: Any, **kwargs: Any) -> Any:
        return original(_Producer(producer), *args, **kwargs)

    if not hasattr(app.amqp, WAITS):
        setattr(app.amqp, WAITS, True)
        app.amqp.send_task_message = send_task_message


def resend(signature: Any) -> None:
    """Past the task's own `apply_async`, to which a copy that is no retry may be a duplicate."""
    Task.apply_async(signature.type, signature.args, signature.kwargs, **signature.options)


class _Producer:
    def __init__(self, producer: Any) -> None:
        self._producer = producer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer, name)

    def publish(self, body: Any, **options: Any) -> None:
        wait = wait_left(options.get("headers") or {})
        if not (wait > 0 and later(self._producer, wait, body, options)):
            self._producer.publish(body, **options)


def wait_left(headers: Any) -> float:
    return eta_of(headers) - time.time() if headers.get(WAITS) else 0


def eta_of(headers: Any) -> float:
    with log_and_suppress("reading a task's ETA"):
        return datetime.fromisoformat(headers["eta"]).timestamp() if headers.get("eta") else 0
    return 0


def later(producer: Any, wait: float, body: Any, options: Any, replaces: Any = None) -> bool:
    """Publish the message for delivery in `wait` seconds. Return whether the broker can do that.

    Redis forgets the delivery that this `replaces` in the same step, so no crash leaves both.
    """
    means: dict[str, Callable[..., bool]] = {
        "amqp": _on_rabbitmq,
        "redis": functools.partial(_on_redis, replaces=replaces),
        "sqs": _on_sqs,
    }
    driver = producer.connection.transport.driver_type
    return driver in means and means[driver](producer, wait, body, options)


def _on_rabbitmq(producer: Any, wait: float, body: Any, options: dict[str, Any]) -> bool:
    from amqp.exceptions import AccessRefused, PreconditionFailed

    exchange = getattr(options["exchange"], "name", options["exchange"])
    delay = DelayQueue.for_wait(wait, exchange)
    if exchange.startswith("celery_delayed") or delay.name in _refused:  # it has a way of its own
        return False
    queue = Queue(delay.name, Exchange(delay.name, "fanout"), queue_arguments=delay.arguments)
    try:
        maybe_declare(queue, producer.channel, retry=True, max_retries=3)
    except (AccessRefused, PreconditionFailed) as refusal:
        _refused.add(delay.name)
        delay.warn_of(refusal)
        return False
    # RabbitMQ drops a message that its headers show to be going round in circles.
    headers = {k: v for k, v in options["headers"].items() if "-death" not in k}
    changes = {"exchange": delay.name, "expiration": wait + 0.001, "headers": headers}
    producer.publish(body, **{**options, **changes})
    return True


def _on_redis(producer: Any, wait: float, body: Any, options: Any, replaces: Any) -> bool:
    channel, prefix = producer.channel, producer.channel.global_keyprefix

    def put(queue: str, message: Any, **_: Any) -> None:
        key = channel._q_for_pri(queue, channel._get_message_priority(message, reverse=False))
        with _redis(channel).pipeline(transaction=replaces is not None) as step:
            step.zadd(prefix + _KEY, {f"{prefix}{key}\0{dumps(message)}": time.time() + wait})
            if replaces is not None:
                step.zrem(prefix + channel.unacked_index_key, replaces.delivery_tag)
                step.hdel(prefix + channel.unacked_key, replaces.delivery_tag)
            step.execute()

    channel._put = put  # the last step, after routing and encoding. This producer is ours alone.
    try:
        producer.publish(body, **options)
    finally:
        del channel._put
    return True


def send_due(channel: Any) -> None:
    """Workers on Redis call this several times a second."""
    _redis(channel).eval(_SEND_DUE, 1, channel.global_keyprefix + _KEY, time.time())


def _redis(channel: Any) -> Any:
    from redis import Redis

    return Redis(connection_pool=channel.pool)  # the channel's own client prefixes only some keys


def _on_sqs(producer: Any, wait: float, body: Any, options: dict[str, Any]) -> bool:
    if options["routing_key"].endswith(".fifo"):  # which delays no single message
        return False
    producer.publish(body, **{**options, "DelaySeconds": min(math.ceil(wait), SQS_DELAY)})
    return True


_refused: set[str] = set()
