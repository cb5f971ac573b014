"""What a worker does, on each broker, so that a task can wait as long as we asked."""

import re
import time
from typing import Any

from ..._base.log import log_and_suppress
from . import _later, _upgrade


class Broker:
    """One that we know nothing of. Each lasts as long as the worker's connection."""

    def __init__(self, consumer: Any) -> None:
        self._consumer, self._app = consumer, consumer.app

    def divert(self, message: Any, wait: float) -> bool:
        """Replace it with a copy that waits elsewhere, if it must not here. Return whether so."""
        return False

    def keep(self, message: Any) -> None:
        """It waits here, unacknowledged, and must not be delivered again meanwhile."""

    def hand_back(self, message: Any) -> None:
        """To its queue, with the headers that it has now."""
        self._publish(message, self.queue_of(message))
        message.ack()

    def tick(self) -> None:
        pass

    def stop(self) -> None:
        pass

    def queue_of(self, message: Any) -> str | None:
        """Its own queue, since its exchange may feed others. A broadcast has none."""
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

    def _publish(self, message: Any, queue: str | None, **options: Any) -> None:
        _later.republish(self._app, message, message.headers, queue, **options)


class Sqs(Broker):
    """It may hand a message out again within seconds, so a wait goes in hops of its own delay."""

    def divert(self, message: Any, wait: float) -> bool:
        if _later.is_fifo(message.delivery_info) or not (queue := self.queue_of(message)):
            return False
        self._publish(message, queue, DelaySeconds=_later.sqs_delay(wait))
        with log_and_suppress("acknowledging a task that has moved"):
            message.ack()
        return True


class Redis(Broker):
    """It hands a message out again after the visibility timeout, so we keep restarting that."""

    def __init__(self, consumer: Any) -> None:
        super().__init__(consumer)
        self._kept: dict[str, Any] = {}
        self._channel = consumer.task_consumer.channel
        self._renew_every = min(_later.visibility_timeout(self._app) / 4, 2)
        self._renewed = 0.0

    def keep(self, message: Any) -> None:
        if self._channel.ack_emulation:
            self._kept[message.delivery_tag] = message

    def hand_back(self, message: Any) -> None:
        # In place of a copy and an acknowledgement, between which a kill would leave two.
        message.delivery_info.update(routing_key=self.queue_of(message), exchange="")
        self._channel.qos.append(message, message.delivery_tag)
        message.requeue()

    def tick(self) -> None:
        if (now := time.time()) - self._renewed < self._renew_every:
            return
        self._renewed = now
        self._kept = {tag: each for tag, each in self._kept.items() if not each.acknowledged}
        timeout, prefix = _later.visibility_timeout(self._app), self._channel.global_keyprefix
        client = self._client()
        if self._kept:
            index = prefix + self._channel.unacked_index_key
            aging = map(bytes.decode, client.zrangebyscore(index, 0, now - timeout / 4))
            if ours := {tag: now for tag in aging if tag in self._kept}:
                client.zadd(index, ours, xx=True)
        _upgrade.empty_the_old_set(client, prefix, now + timeout / 2)

    def _client(self) -> Any:
        import redis

        return redis.Redis(connection_pool=self._channel.pool)  # kombu's prefixes only some keys


def _matches(binding: str | None, key: str | None) -> bool:
    """As a topic exchange does, whose `*` is one word and `#` any number."""
    words = {"*": r"\.[^.]*", "#": r"(\.[^.]*)*"}
    pattern = (words.get(word) or re.escape(f".{word}") for word in (binding or "").split("."))
    return bool(re.fullmatch("".join(pattern), f".{key or ''}"))
