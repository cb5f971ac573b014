"""On RabbitMQ a message waits in a worker's memory, delivered there from a `WaitingQueue`."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import Any

from taskiq import BrokerMessage

from .. import Mover
from .._plumbing.rabbitmq import WaitingQueue
from . import _patches
from ._later import Later

#: The label of a message that waits: when it is due. RabbitMQ may send it on before then.
DUE = "frequent_failure_due"
_REST = 2


class OnRabbitMq(Later):
    is_prompt = True

    def __init__(self, broker: Any) -> None:
        super().__init__(broker)
        #: The channel that listens on each. `None` where the broker refused.
        self._channels: dict[WaitingQueue, Any] = {}
        self._declaring = asyncio.Lock()
        self._mover = Mover("RabbitMQ's frequent_failure.waiting")

    async def kick(self, message: BrokerMessage, wait: float, held_for: str | None = None) -> None:
        formatter = self._broker.formatter
        decoded = formatter.loads(message.message)
        decoded.labels.pop("delay", None)  # the broker would add it to our wait
        decoded.labels[DUE] = str(time.time() + wait)
        outgoing, routing_key = await _patches.as_published(self._broker, formatter.dumps(decoded))
        waiting = WaitingQueue(self._broker._exchange.name, routing_key)
        if wait and await self._listen_on(waiting):
            await self._publish(outgoing, "", waiting.name)
        else:
            await self._pause(wait)
            await self._publish(outgoing, waiting.exchange, routing_key)

    async def _publish(self, message: Any, exchange: str, routing_key: str) -> None:
        from aiormq.abc import DeliveredMessage

        target = await self._broker.write_channel.get_exchange(exchange, ensure=False)
        if isinstance(await target.publish(message, routing_key), DeliveredMessage):
            raise LookupError(f"RabbitMQ has no queue for {routing_key!r}")

    async def _listen_on(self, waiting: WaitingQueue) -> bool:
        from aiormq.exceptions import ChannelAccessRefused, ChannelPreconditionFailed

        async with self._declaring:
            if waiting not in self._channels:
                channel = await self._broker.write_conn.channel()
                try:
                    await channel.set_qos(waiting.prefetch)
                    options = {"durable": True, "arguments": waiting.arguments}
                    queue = await channel.declare_queue(waiting.name, **options)
                    await queue.consume(partial(self._keep, waiting))
                    self._channels[waiting] = channel
                except (ChannelAccessRefused, ChannelPreconditionFailed) as refusal:
                    waiting.warn_of(refusal)
                    self._channels[waiting], self.is_prompt = None, False
                    await channel.close()
        return self._channels[waiting] is not None

    async def _keep(self, waiting: WaitingQueue, delivery: Any) -> None:
        """Unacknowledged, so that RabbitMQ has it back if this worker or its channel ends."""
        due = float(delivery.headers.get(DUE, 0))
        await self._pause(min(due - time.time(), waiting.hop))
        # RabbitMQ drops a message that its headers show to be going round in circles.
        delivery.headers = {k: v for k, v in delivery.headers.items() if "-death" not in k}
        while not self._stopping.is_set() and _is_ours(delivery):
            is_due = time.time() >= due
            place = (waiting.exchange, waiting.routing_key) if is_due else ("", waiting.name)
            try:
                await asyncio.shield(self.in_background(self._send_on(delivery, *place)))
                return
            except Exception as fault:
                self._mover.failed(fault)
                await self._pause(_REST)

    async def _send_on(self, delivery: Any, exchange: str, routing_key: str) -> None:
        await self._publish(delivery, exchange, routing_key)
        with suppress(Exception):  # its channel has closed, and publishing again would not help
            await delivery.ack()


def _is_ours(delivery: Any) -> bool:
    from aiormq.exceptions import ChannelInvalidStateError

    with suppress(ChannelInvalidStateError):
        return not delivery.channel.is_closed
    return False
