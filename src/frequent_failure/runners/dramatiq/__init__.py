"""Dramatiq: `install(broker)`."""

import functools
import traceback
from collections.abc import Awaitable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from dramatiq import Broker, GenericActor, Middleware
from dramatiq.asyncio import get_event_loop_thread
from dramatiq.errors import ActorNotFound, Retry
from dramatiq.middleware import Callbacks, Retries, SkipMessage, TimeLimitExceeded

from .. import (
    KEEP_UNKNOWN,
    SINCE,
    Default,
    Defaults,
    Duration,
    Run,
    UnknownJobs,
    UpstreamDownError,
    for_filter,
    log_and_suppress,
    mark_installed,
    offer_redis,
    queues_of,
    report_expired,
    require,
    supervise,
)
from ._later import Delaying, keep_through_reconnects, later
from ._middleware import find, is_kept_from, keep_from, misses_skips

__all__ = ["install"]

_POSTPONED = "frequent_failure_postponed"
_arrived: ContextVar[Any] = ContextVar("frequent_failure.dramatiq", default=None)


def install(
    broker: Broker, *, default: Default = None, keep_unknown: Duration | None = KEEP_UNKNOWN
) -> None:
    """Let the decorators on this broker's actors see and steer Dramatiq's retries."""
    require("dramatiq", "1.17", "2.2", Middleware, "after_consumer_thread_boot")
    mark_installed("dramatiq")
    unknown, defaults = UnknownJobs(keep_unknown), Defaults(default)
    if (ours := find(broker, _Middleware)) is None:
        broker.add_middleware(ours := _Middleware())
    ours.unknown, ours.defaults = unknown, defaults
    for actor in broker.actors.values():
        ours.declare_queues(broker, actor)


def _redis_pool(broker: Broker) -> Any:
    return getattr(getattr(broker, "client", None), "connection_pool", None)


class _Middleware(Middleware):
    unknown: UnknownJobs
    defaults = Defaults()

    def after_declare_actor(self, broker: Broker, actor: Any) -> None:
        actor = broker.get_actor(actor) if isinstance(actor, str) else actor  # as in Dramatiq 1
        # The worker logs an error before any middleware hears of it, so we wrap the function.
        function = actor.fn.perform if isinstance(actor.fn, GenericActor) else actor.fn
        actor.frequent_failure_function = function

        def start(*args: Any, **kwargs: Any) -> Run | None:
            message = _arrived.get()
            if message is None or message.actor_name != actor.actor_name:
                return None
            _arrived.set(None)  # any further call is a direct one
            message.frequent_failure_ran = True
            run = _DramatiqRun(function, actor, message, args, kwargs)
            run.defaults = self.defaults
            return run

        actor.fn = supervise(actor.fn, start)
        self.declare_queues(broker, actor)

    def declare_queues(self, broker: Broker, actor: Any) -> None:
        for queue in queues_of(actor.frequent_failure_function, self.defaults):
            broker.declare_queue(queue)  # workers listen only on declared queues

    def before_process_message(self, broker: Broker, message: Any) -> None:
        _arrived.set(message)

    def after_skip_message(self, broker: Broker, message: Any) -> None:
        ran, attempts = hasattr(message, "frequent_failure_ran"), message.options.get("retries", 0)
        actor: Any = broker.get_actor(message.actor_name)
        rules = self.defaults.cover(actor.frequent_failure_function)
        has_waited = attempts or _POSTPONED in message.options
        if message.failed and has_waited and not ran and rules:  # `max_age`
            report_expired(message.actor_name, attempts, message.message_id)
        if (error := getattr(message, "frequent_failure_discarded", None)) is not None:
            for each in filter(misses_skips, reversed(broker.middleware)):
                with log_and_suppress("a middleware's after_process_message"):
                    each.after_process_message(broker, message, exception=error)

    def before_worker_boot(self, broker: Any, worker: Any) -> None:
        if pool := _redis_pool(broker):
            offer_redis(lambda: pool)

    def after_consumer_thread_boot(self, broker: Broker, thread: Any) -> None:
        original = thread.handle_message

        def handle_message(message: Any) -> None:
            name = message.actor_name
            if name in broker.actors or "eta" in message.options or not self.unknown:
                original(message)
                return
            since = self.unknown.since(message.options.get(SINCE))
            error = ActorNotFound(name)  # type: ignore[no-untyped-call]
            send = functools.partial(later, broker, message.copy(options={SINCE: since}))
            is_back = False
            with suppress(Exception):  # which is reported
                is_back = self.unknown.put_back(name, since, error, send, id=message.message_id)
            if not is_back:
                message.fail()  # as usual, less a log line that would be a second event
                message.stuff_exception(error)
            thread.post_process_message(message)

        thread.handle_message = handle_message
        if _redis_pool(broker) and thread.queue_name.endswith(".DQ"):
            keep_through_reconnects(thread)


class _DramatiqRun(Run):
    time_limits = (TimeLimitExceeded,)
    postpone_cost = 0.003
    _retries_before = 0

    def __init__(self, function: Any, actor: Any, message: Any, args: Any, kwargs: Any) -> None:
        super().__init__(function, actor.actor_name, message.message_id, args, kwargs)
        self._actor, self._message = actor, message

    def count(self) -> int:
        self._retries_before = int(self._message.options.get("retries", 0))
        return self._retries_before + 1

    def retry(self, error: BaseException, wait: float, queue: str | None) -> Any:
        self._take_over()
        self._record(error)
        message = self._message
        again = message.copy(queue_name=queue or message.queue_name)
        later(self._actor.broker, again, wait)
        return Retry(str(error))  # which the worker does not log, and Sentry builds no frames for

    def postpone(self, error: BaseException, wait: float) -> Any:
        self._take_over()
        later(self._actor.broker, self._message.copy(options={_POSTPONED: True}), wait)
        if isinstance(error, UpstreamDownError):  # `on_failure` would get a message for each wait
            keep_from(self._actor.broker, Callbacks, self._message)
        return Retry(str(error))

    def leave(self, error: BaseException, ask: bool) -> Any:
        actor, message = self._actor, self._message
        if (retries := self._take_over()) is None:
            return None
        if self.expects(error):
            return None
        when = actor.options.get("retry_when", retries.retry_when)
        shown = for_filter(error, lambda each: when and when(self._retries_before, each))
        # Dramatiq's own middleware decides and publishes, only earlier than it would have.
        type(retries).after_process_message(
            retries, Delaying(actor.broker), message, exception=shown
        )
        return None if message.failed else Retry(str(error))

    def stop(self, error: BaseException) -> None:
        actor, message = self._actor, self._message
        asked = is_kept_from(Retries, message)
        if self._take_over() is None:
            return
        self._record(error)
        if message.failed:
            return
        message.fail()
        hook = message.options.get("on_retry_exhausted") or actor.options.get("on_retry_exhausted")
        if hook and not asked:
            facts = dict.fromkeys(("retries", "max_retries"), self._retries_before)
            actor.broker.get_actor(hook).send(message.asdict(), facts)

    def discard(self, error: BaseException) -> Any:
        self._message.frequent_failure_discarded = error
        return SkipMessage()

    def will_rerun(self, error: BaseException) -> bool:
        retries = find(self._actor.broker, Retries)
        if retries is None or isinstance(error, SkipMessage) or self.expects(error):
            return False
        before, options = self.count() - 1, self._actor.options
        if when := options.get("retry_when", retries.retry_when):
            return bool(when(before, error))
        limit = {"max_retries": retries.max_retries, **options, **self._message.options}
        return limit["max_retries"] is None or before < limit["max_retries"]

    def ran_out(self, error: BaseException) -> bool:
        return isinstance(error, Retry)

    def expects(self, error: BaseException) -> bool:
        throws = self._message.options.get("throws") or self._actor.options.get("throws")
        return isinstance(error, throws or ())

    def block_on(self, awaitable: Awaitable[Any]) -> None:
        if (thread := get_event_loop_thread()) is None:
            super().block_on(awaitable)
        else:  # where async actors run, and their clients live
            thread.run_coroutine(awaitable)

    def _record(self, error: BaseException) -> None:
        self._message.options["retries"] = self._retries_before + 1
        with log_and_suppress("recording a traceback"):
            self._message.options["traceback"] = "".join(
                traceback.format_exception(error, limit=30)
            )

    def _take_over(self) -> Any:
        """Keep the `Retries` middleware from deciding on this message a second time."""
        return keep_from(self._actor.broker, Retries, self._message)
