"""Taskiq: `install(broker)`."""

import asyncio
import atexit
import copy
import functools
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from traceback import walk_tb
from typing import Any

import sentry_sdk
import taskiq
from taskiq import (
    AsyncBroker,
    BrokerMessage,
    SimpleRetryMiddleware,
    TaskiqFormatter,
    TaskiqMessage,
    TaskiqMiddleware,
)
from taskiq.exceptions import NoResultError, UnknownTaskError
from taskiq.kicker import AsyncKicker
from taskiq.utils import maybe_awaitable

from .. import (
    KEEP_UNKNOWN,
    SINCE,
    Default,
    Defaults,
    Duration,
    Run,
    Supervision,
    UnknownJobs,
    UpstreamDownError,
    for_filter,
    log_and_suppress,
    mark_installed,
    offer_redis,
    report_killed,
    require,
)
from ._later import Later
from ._rabbitmq import DUE, OnRabbitMq
from ._redis import OnRedis

__all__ = ["install"]

_RETRIERS = (SimpleRetryMiddleware, getattr(taskiq, "SmartRetryMiddleware", SimpleRetryMiddleware))
_AROUND_A_TASK = {"anyio", "asyncio", "contextlib", "taskiq"}
_REQUEUES = "X-Taskiq-requeue"  # the label in which `Context.requeue` counts


def install(
    broker: AsyncBroker, *, default: Default = None, keep_unknown: Duration | None = KEEP_UNKNOWN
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


def _retriers(broker: AsyncBroker) -> list[Any]:
    return [each for each in broker.middlewares if isinstance(each, _RETRIERS)]


def _filter(retrier: Any, task: Any) -> Any:
    return task.labels.get("types_of_exceptions", retrier.types_of_exceptions)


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
        # An unknown task is dropped before any middleware runs, so we listen first.
        broker.listen = functools.partial(self._listen, broker.listen)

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
            for retrier in _retriers(self.broker):
                retrier.on_error = functools.partial(_unless_ours, retrier)
        Supervision(run := _TaskiqRun(self, message)).__enter__()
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
        if not isinstance(self.broker.formatter, _DecodeOnce):
            self.broker.formatter = _DecodeOnce(self.broker.formatter)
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
                if getattr(asyncio.current_task(), "cancelling", int)():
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
        name, since = message.task_name, self.unknown.since(message.labels.get(SINCE))
        message.labels[SINCE] = str(since)
        send = functools.partial(self.later.kick, self.broker.formatter.dumps(message))
        with log_and_suppress("putting back an unknown task"):
            error = UnknownTaskError(task_name=name)
            await self.unknown.put_back_async(name, since, error, send, id=message.task_id)
            if not isinstance(delivery, bytes):  # as the receiver would, if it is given up
                await maybe_awaitable(delivery.ack())


def _wait_left(message: TaskiqMessage) -> float:
    left = float(message.labels[DUE]) - time.time() if DUE in message.labels else 0
    return left if left > 1 else 0  # workers' clocks differ a little


class _DecodeOnce(TaskiqFormatter):
    """Hands the receiver the messages that we had to decode before it."""

    def __init__(self, original: TaskiqFormatter) -> None:
        self.original = original
        self._decoded: dict[bytes, TaskiqMessage] = {}

    def keep(self, data: bytes, message: TaskiqMessage) -> None:
        if len(self._decoded) < 1000:  # a receiver of the user's own may never ask for them
            self._decoded[data] = message

    def dumps(self, message: TaskiqMessage) -> BrokerMessage:
        return self.original.dumps(message)

    def loads(self, message: bytes) -> TaskiqMessage:
        return self._decoded.pop(message, None) or self.original.loads(message)


async def _unless_ours(retrier: Any, message: TaskiqMessage, result: Any, error: Any) -> None:
    """A retry middleware hears of a listed error from `leave`, or not at all."""
    if (supervision := Supervision.current()) is None or not supervision.takes(error):
        await type(retrier).on_error(retrier, message, result, error)


class _TaskiqRun(Run):
    result: Any
    sent_again = False

    def __init__(self, middleware: _Middleware, message: TaskiqMessage) -> None:
        self._broker, self._later = middleware.broker, middleware.later
        self._task = self._broker.find_task(message.task_name)
        function = self._task and self._task.original_func
        args = tuple(message.args)
        super().__init__(function, message.task_name, message.task_id, args, message.kwargs)
        self.message, self.defaults = message, middleware.defaults
        self._retries_before = message.labels.get("_retries", 0)
        self._requeues_before = message.labels.get(_REQUEUES)
        self.can_wake = self._later.can_wake

    def count(self) -> int:
        return int(self._retries_before) + 1

    async def retry(self, error: BaseException, wait: float, queue: str | None) -> Any:
        return await self._again(wait, queue, self.count())

    async def postpone(self, error: BaseException, wait: float) -> Any:
        return await self._again(wait, None, int(self._retries_before))

    @property
    def can_postpone(self) -> bool:
        return self._later.is_prompt  # or else every job that waits would hold a worker

    async def _again(self, wait: float, queue: str | None, retries: int) -> Any:
        message = self.message
        labels = {**message.labels, "_retries": retries}
        labels.pop("delay", None)  # a broker that honours it would add it to our wait
        if queue:
            labels["queue_name"] = queue
        # Through a kicker, so that the `pre_send` hooks run, but to a broker that waits.
        broker: Any = copy.copy(self._broker)
        broker.kick = functools.partial(self._later.kick, wait=wait, held_for=self.held_for)
        kicker: Any = AsyncKicker(message.task_name, broker, labels).with_task_id(message.task_id)
        await kicker.kiq(*message.args, **message.kwargs)
        return NoResultError()

    async def leave(self, error: BaseException, ask: bool) -> Any:
        result = self.result
        for retrier in _retriers(self._broker):
            named = tuple(_filter(retrier, self._task) or ())
            shown = for_filter(error, lambda each: isinstance(each, named))  # noqa: B023
            await type(retrier).on_error(retrier, self.message, result, shown)
            if isinstance(result.error, NoResultError):
                return result.error
        return error if self.sent_again else None

    def has_retries(self, error: BaseException) -> bool:
        labels = self.message.labels

        def retries(retrier: Any) -> bool:
            named = _filter(retrier, self._task)
            return (
                str(labels.get("retry_on_error", retrier.default_retry_label)).lower() == "true"
                and int(labels.get("max_retries", retrier.default_retry_count)) > 1
                and (named is None or isinstance(error, tuple(named)))
            )

        return any(map(retries, _retriers(self._broker)))

    def will_rerun(self, error: BaseException) -> bool:
        return self.sent_again or self.message.labels.get(_REQUEUES) != self._requeues_before

    def why_killed(self, error: BaseException) -> str | None:
        """`timeout=` raises the builtin error, from outside the task."""
        if not (isinstance(error, TimeoutError) and "timeout" in self.message.labels):
            return None
        modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
        is_outside = all(name.partition(".")[0] in _AROUND_A_TASK for name in modules)
        return "it ran past its time limit" if is_outside else None

    def discard(self, error: BaseException) -> Any:
        return error  # stored as an error, so that a pipeline stops here
