"""Taskiq: `install(broker)`."""

import asyncio
import atexit
import functools
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import sentry_sdk
from taskiq import (
    AsyncBroker,
    TaskiqMessage,
    TaskiqMiddleware,
)
from taskiq.exceptions import UnknownTaskError
from taskiq.utils import maybe_awaitable

from ..._base.log import log_and_suppress
from ..._base.records import Default, Duration
from .. import (
    Defaults,
    Supervision,
    UnknownJobs,
    UpstreamDownError,
    mark_installed,
    offer_redis,
    report_killed,
)
from .._plumbing.versions import require
from . import _patches
from ._later import Later
from ._rabbitmq import DUE, OnRabbitMq
from ._redis import OnRedis
from ._run import TaskiqRun, retriers

__all__ = ["install"]


def install(
    broker: AsyncBroker,
    *,
    default: Default = None,
    keep_unknown: Duration | None = UnknownJobs.KEEP,
) -> None:
    """Let the decorators on this broker's tasks see and steer Taskiq's retries."""
    require("taskiq", "0.12", "0.13", broker, "formatter", "find_task", "middlewares")
    unknown, defaults = UnknownJobs(keep_unknown), Defaults(default)
    if (ours := _ours(broker)) is None:
        broker.add_middlewares(ours := _Middleware(broker))
    mark_installed("taskiq", ours.offer_redis)
    ours.unknown, ours.defaults = unknown, defaults
    logging.getLogger("taskiq.receiver.receiver").addFilter(_unless_skipped)


def _unless_skipped(record: logging.LogRecord) -> bool:
    """Taskiq would log a traceback each time that a job is put back unrun."""
    return not (record.exc_info and isinstance(record.exc_info[1], UpstreamDownError))


def _ours(broker: AsyncBroker) -> _Middleware | None:
    return next((each for each in broker.middlewares if isinstance(each, _Middleware)), None)


def comes_from(broker: Any, package: str) -> bool:
    return any(base.__module__.startswith(f"{package}.") for base in type(broker).__mro__)


def later_for(broker: Any) -> Later:
    if comes_from(broker, "taskiq_aio_pika"):
        return OnRabbitMq(broker)
    has_pool = hasattr(broker, "connection_pool") or hasattr(broker, "sentinel")
    return (OnRedis if has_pool and comes_from(broker, "taskiq_redis") else Later)(broker)


def _can_route(broker: Any, queue: str) -> bool:
    """By the `queue_name` label, which RabbitMQ's broker ignores if it has one queue."""
    if comes_from(broker, "taskiq_aio_pika"):
        keys = [each.routing_key or each.name for each in broker._task_queues]
        return len(keys) > 1 or keys == [queue]
    return comes_from(broker, "taskiq_redis")


class _Middleware(TaskiqMiddleware):
    unknown: UnknownJobs
    defaults: Defaults
    _seen = 0
    _acknowledges = True

    def __init__(self, broker: Any) -> None:
        super().__init__()
        self.later = later_for(broker)
        #: The runs in progress, if the broker will not hand them out again.
        self._at_risk: set[Any] = set()
        _patches.around_deliveries(broker, self._listen)

    def offer_redis(self) -> None:
        if self.later.redis_pool is not None:
            offer_redis(lambda: self.later.redis_pool)

    def startup(self) -> None:
        for name, task in self.broker.get_all_tasks().items():
            for queue in self.defaults.queues(task.original_func):
                if not _can_route(self.broker, queue):
                    raise ValueError(
                        f"{name} sends its retries to the queue {queue!r}, but this "
                        f"{type(self.broker).__name__} cannot route there: remove queue="
                    )

    async def shutdown(self) -> None:
        await self.later.finish()
        if self._at_risk:
            await asyncio.sleep(0.1)  # for the loop to hear of those on threads, which have ended
            atexit.register(self._report_unfinished)  # until then they may yet finish

    def _report_unfinished(self) -> None:
        for run in self._at_risk:
            if self.defaults.cover(run.function) and not run.sent_again:
                report_killed(run.name, run.id, run.count(), "its worker was stopped")
        sentry_sdk.flush()  # a worker's process skips the SDK's own

    async def pre_execute(self, message: TaskiqMessage) -> TaskiqMessage:
        if self._seen != len(self.broker.middlewares):  # some may be added after `install`
            self._seen = len(self.broker.middlewares)
            for retrier in retriers(self.broker):
                _patches.in_place_of_on_error(retrier, _unless_ours)
        Supervision(run := TaskiqRun(self, message)).__enter__()
        if not self._acknowledges:
            self._at_risk.add(run)
        return message

    async def on_error(self, message: TaskiqMessage, result: Any, exception: BaseException) -> None:
        supervision: Any = Supervision.current()
        if supervision and isinstance(exception, Exception):
            supervision.run.message, supervision.run.result = message, result
            is_listed = supervision.takes(exception)
            error = await supervision.settle(exception)
            if is_listed:
                result.error = error

    def post_send(self, message: TaskiqMessage) -> None:
        supervision: Any = Supervision.current()
        if supervision and message.task_id == supervision.run.id:
            supervision.run.sent_again = True

    async def post_execute(self, message: TaskiqMessage, result: Any) -> None:
        if supervision := Supervision.current():
            self._at_risk.discard(supervision.run)
            supervision.__exit__()

    async def _listen(self, original: Any) -> AsyncGenerator[Any]:
        _patches.decode_once(self.broker)
        self.offer_redis()
        # Every worker gets a broadcast, so each that put it back would multiply it.
        broadcasts = any("PubSub" in base.__name__ for base in type(self.broker).__mro__)
        async with self.later.running(), aclosing(original()) as deliveries:
            async for delivery in deliveries:
                message = None if broadcasts else self._unless_ready(delivery)
                if message is None:
                    self._acknowledges = not isinstance(delivery, bytes)
                    yield delivery
                    continue
                put_back = self._wait_on if _wait_left(message) else self._put_back
                work = self.later.in_background(put_back(message, delivery))
                if self.later.is_prompt:  # take no more while the broker refuses them
                    await asyncio.shield(work)
                # A client may swallow the worker's cancellation, and then only a delivery ends it.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError

    def _unless_ready(self, delivery: Any) -> TaskiqMessage | None:
        """The message, if it has come early or names a task that this worker lacks."""
        formatter: Any = self.broker.formatter
        data = delivery if isinstance(delivery, bytes) else delivery.data
        try:
            message: TaskiqMessage = formatter.original.loads(data)
        except Exception:  # the receiver is about to meet the same error
            return None
        if _wait_left(message) or (self.unknown and not self.broker.find_task(message.task_name)):
            return message
        formatter.keep(data, message)
        return None

    async def _wait_on(self, message: TaskiqMessage, delivery: Any) -> None:
        """If this fails, RabbitMQ keeps the message, and delivers it again in time."""
        with log_and_suppress("sending a task to wait"):
            await self.later.kick(self.broker.formatter.dumps(message), _wait_left(message))
            await maybe_awaitable(delivery.ack())

    async def _put_back(self, message: TaskiqMessage, delivery: Any) -> None:
        name, since = message.task_name, self.unknown.since(message.labels.get(UnknownJobs.SINCE))
        message.labels[UnknownJobs.SINCE] = str(since)
        send = functools.partial(self.later.kick, self.broker.formatter.dumps(message))
        with log_and_suppress("putting back an unknown task"):
            error = UnknownTaskError(task_name=name)
            await self.unknown.put_back_async(name, since, error, send, id=message.task_id)
            if not isinstance(delivery, bytes):  # as the receiver would, if it is given up
                await maybe_awaitable(delivery.ack())


def _wait_left(message: TaskiqMessage) -> float:
    left = float(message.labels[DUE]) - time.time() if DUE in message.labels else 0
    return left if left > 1 else 0  # workers' clocks differ a little


async def _unless_ours(retrier: Any, message: TaskiqMessage, result: Any, error: Any) -> None:
    """A retry middleware hears of a listed error from `leave`, or not at all."""
    if (supervision := Supervision.current()) is None or not supervision.takes(error):
        await type(retrier).on_error(retrier, message, result, error)
