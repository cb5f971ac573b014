"""Dramatiq: `install(broker)`."""

import functools
import time
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from dramatiq import Broker, GenericActor, Middleware
from dramatiq.brokers.stub import StubBroker
from dramatiq.errors import ActorNotFound

from ..._base.log import log_and_suppress
from ..._base.records import Default, Duration
from .. import (
    Defaults,
    Run,
    UnknownJobs,
    mark_installed,
    offer_redis,
    report_expired,
    supervise,
)
from .._plumbing.versions import require
from . import _patches
from ._later import DUE, HELD_FOR, DelayedOnRedis, later
from ._middleware import find, misses_skips
from ._run import POSTPONED, DramatiqRun, has_enqueued

__all__ = ["install"]

_arrived: ContextVar[Any] = ContextVar("frequent_failure.dramatiq", default=None)


def install(
    broker: Broker, *, default: Default = None, keep_unknown: Duration | None = UnknownJobs.KEEP
) -> None:
    """Let the decorators on this broker's actors see and steer Dramatiq's retries."""
    require("dramatiq", "1.17", "2.2", Middleware, "after_consumer_thread_boot")
    mark_installed("dramatiq", lambda: _offer_redis(broker))
    # No later worker will come to a test's broker, whose `join` would wait for ever.
    unknown = UnknownJobs(None if isinstance(broker, StubBroker) else keep_unknown)
    defaults = Defaults(default)
    if (ours := find(broker, _Middleware)) is None:
        broker.add_middleware(ours := _Middleware())
    ours.unknown, ours.defaults = unknown, defaults
    for actor in broker.actors.values():
        ours.declare_queues(broker, actor)


def _redis_pool(broker: Broker) -> Any:
    return getattr(getattr(broker, "client", None), "connection_pool", None)


def _offer_redis(broker: Any) -> None:
    if pool := _redis_pool(broker):
        offer_redis(lambda: pool, f"{broker.namespace}:" * (broker.namespace != "dramatiq"))


class _Middleware(Middleware):
    unknown: UnknownJobs
    defaults = Defaults()

    def __init__(self) -> None:
        #: By the name of a delay queue.
        self.delayed: dict[str, DelayedOnRedis] = {}

    def after_declare_actor(self, broker: Broker, actor: Any) -> None:
        actor = broker.get_actor(actor) if isinstance(actor, str) else actor  # as in Dramatiq 1
        function = actor.fn.perform if isinstance(actor.fn, GenericActor) else actor.fn
        actor.frequent_failure_function = function

        def start(*args: Any, **kwargs: Any) -> Run | None:
            message = _arrived.get()
            if message is None or message.actor_name != actor.actor_name:
                return None
            _arrived.set(None)  # any further call is a direct one
            message.options.pop(HELD_FOR, None)  # a retry must not be woken
            run = message.frequent_failure_run = DramatiqRun(self, actor, message, args, kwargs)
            return run

        _patches.wrap_the_function(actor, lambda fn: supervise(fn, start))
        self.declare_queues(broker, actor)

    def declare_queues(self, broker: Broker, actor: Any) -> None:
        for queue in self.defaults.queues(actor.frequent_failure_function):
            broker.declare_queue(queue)  # workers listen only on declared queues

    def before_process_message(self, broker: Broker, message: Any) -> None:
        _arrived.set(message)

    def after_skip_message(self, broker: Broker, message: Any) -> None:
        ran, attempts = hasattr(message, "frequent_failure_run"), message.options.get("retries", 0)
        actor: Any = broker.get_actor(message.actor_name)
        rules = self.defaults.cover(actor.frequent_failure_function)
        has_waited = attempts or POSTPONED in message.options
        if message.failed and has_waited and not ran and rules:  # `max_age`
            call = actor.frequent_failure_function, message.args, message.kwargs
            report_expired(message.actor_name, attempts, message.message_id, *call)
        if (error := getattr(message, "frequent_failure_discarded", None)) is not None:
            for each in filter(misses_skips, reversed(broker.middleware)):
                with log_and_suppress("a middleware's after_process_message"):
                    each.after_process_message(broker, message, exception=error)

    def before_worker_boot(self, broker: Any, worker: Any) -> None:
        _offer_redis(broker)

    def after_enqueue(self, broker: Broker, message: Any, delay: Any) -> None:
        has_enqueued.set(True)

    def after_ack(self, broker: Broker, message: Any) -> None:
        if delayed := self.delayed.get(message.queue_name):
            delayed.forget(message)
        if run := vars(message).pop("frequent_failure_run", None):
            run.free_locals()

    after_nack = after_ack

    def after_consumer_thread_boot(self, broker: Broker, thread: Any) -> None:
        def handle_message(take: Any, message: Any) -> None:
            is_delayed = "eta" in message.options
            if not is_delayed and _hops_on(broker, message):
                thread.post_process_message(message)
            elif is_delayed or message.actor_name in broker.actors or not self.unknown:
                take(message)
            else:
                self._put_back(broker, message)
                thread.post_process_message(message)

        _patches.around_deliveries(thread, handle_message)
        if _redis_pool(broker) and thread.queue_name.endswith(".DQ"):
            self.delayed[thread.queue_name] = DelayedOnRedis(thread)

    def _put_back(self, broker: Broker, message: Any) -> None:
        name, since = message.actor_name, self.unknown.since(message.options.get(UnknownJobs.SINCE))
        error = ActorNotFound(name)  # type: ignore[no-untyped-call]
        send = functools.partial(later, broker, message.copy(options={UnknownJobs.SINCE: since}))
        with suppress(Exception):  # which is reported
            if self.unknown.put_back(name, since, error, send, id=message.message_id):
                return
        message.fail()  # as usual, less a log line that would be a second event
        message.stuff_exception(error)


def _hops_on(broker: Broker, message: Any) -> bool:
    """If this fails the consumer restarts, and the broker delivers the message again."""
    if DUE not in message.options or (wait := message.options.pop(DUE) - time.time()) <= 0:
        return False
    later(broker, message.copy(), wait)
    return True
