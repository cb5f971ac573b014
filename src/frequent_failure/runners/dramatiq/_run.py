"""One run of a Dramatiq message.

We decide as the function raises, before the worker logs that. A retry is published later, in the
turn of the `Retries` middleware, so the other middleware sees things in their usual order.
"""

import inspect
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from dramatiq.asyncio import get_event_loop_thread
from dramatiq.errors import Retry
from dramatiq.middleware import (
    AgeLimit,
    Callbacks,
    Retries,
    Shutdown,
    SkipMessage,
    TimeLimitExceeded,
)

from ... import FrequentFailureError
from ..._base.log import log_and_suppress
from .. import Run, UpstreamDownError
from .._plumbing.filters import for_filter
from ._later import HELD_FOR, later
from ._middleware import find
from ._patches import in_place_of

POSTPONED = "frequent_failure_postponed"
has_enqueued: ContextVar[bool] = ContextVar("frequent_failure.dramatiq.enqueued", default=False)
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class DramatiqRun(Run):
    def __init__(self, ours: Any, actor: Any, message: Any, args: Any, kwargs: Any) -> None:
        function = actor.frequent_failure_function
        super().__init__(function, actor.actor_name, message.message_id, args, kwargs)
        self._ours, self._actor, self._message = ours, actor, message
        self.defaults, self.can_wake = ours.defaults, bool(ours.delayed)

    def count(self) -> int:
        return int(self._message.options.get("retries", 0)) + 1

    def retry(self, error: BaseException, wait: float, queue: str | None) -> Any:
        self._record(error)
        again = self._message.copy(queue_name=queue or self._message.queue_name)
        self._publish(lambda: later(self._actor.broker, again, wait))
        return Retry(str(error))  # which the worker does not log, and Sentry builds no frames for

    def postpone(self, error: BaseException, wait: float) -> Any:
        broker, message = self._actor.broker, self._message
        held = {HELD_FOR: self.held_for} if self.held_for else {}
        again = message.copy(options={POSTPONED: True, **held})
        if max_age := self._option("max_age", find(broker, AgeLimit)):  # reported as it comes due
            wait = min(wait, max((message.message_timestamp + max_age) / 1000 - time.time(), 1))
        self._publish(lambda: later(broker, again, wait))
        # `on_failure` would get a message for each wait.
        if isinstance(error, UpstreamDownError) and (callbacks := find(broker, Callbacks)):
            in_place_of(callbacks, message, lambda: None)
        return Retry(str(error))

    def leave(self, error: BaseException, ask: bool) -> Any:
        if not self.will_rerun(shown := self._for_filter(error)):
            return None
        broker, message, retries = self._actor.broker, self._message, self._retries

        def as_usual() -> None:
            has_enqueued.set(False)
            type(retries).after_process_message(retries, broker, message, exception=shown)
            if message.failed or not has_enqueued.get():  # a subclass has rules of its own
                self.retry_was_lost(None)

        self._publish(as_usual)
        return Retry(str(error)) if isinstance(error, FrequentFailureError) else error

    def has_retries(self, error: BaseException) -> bool:
        return self._is_retried(self._for_filter(error), before=0)

    def stop(self, error: BaseException) -> None:
        if not self.will_rerun(error):  # `Retries` will end it as usual
            return
        message, before = self._message, self.count() - 1

        def end() -> None:
            message.fail()
            if hook := self._option("on_retry_exhausted"):
                facts = dict.fromkeys(("retries", "max_retries"), before)
                self._actor.broker.get_actor(hook).send(message.asdict(), facts)

        self._record(error)
        in_place_of(self._retries, message, end)

    def discard(self, error: BaseException) -> Any:
        self._message.frequent_failure_discarded = error
        return SkipMessage()

    def will_rerun(self, error: BaseException) -> bool:
        return self._is_retried(error, self.count() - 1)

    def why_killed(self, error: BaseException) -> str | None:
        if isinstance(error, Shutdown):
            return "its worker was stopped"
        return "it ran past its time limit" if isinstance(error, TimeLimitExceeded) else None

    def ran_out(self, error: BaseException) -> bool:
        return isinstance(error, Retry)

    def expects(self, error: BaseException) -> bool:
        return isinstance(error, self._option("throws") or ())

    def integration_for(self, error: BaseException) -> str | None:
        return None if self.expects(error) else "dramatiq"

    def block_on(self, awaitable: Awaitable[Any]) -> None:
        if (thread := get_event_loop_thread()) is None:
            super().block_on(awaitable)
        else:  # where async actors run, and their clients live
            thread.run_coroutine(awaitable)

    def free_locals(self) -> None:
        """A listed error and our record of it refer to each other, so they outlive the message."""
        error = self._message._exception
        if error is None or not self.defaults.cover(self.function):
            return
        for each in filter(None, (error, error.__cause__)):
            for frame, _ in traceback.walk_tb(each.__traceback__):
                if not frame.f_code.co_flags & _SUSPENDS:  # it may be another task's, and would end
                    with suppress(RuntimeError):  # it is still running
                        frame.clear()
                        frame.f_locals  # noqa: B018  (which empties the copy that Sentry read)

    @property
    def _retries(self) -> Any:
        return find(self._actor.broker, Retries)

    @property
    def _retry_when(self) -> Any:
        return self._actor.options.get("retry_when", getattr(self._retries, "retry_when", None))

    def _option(self, name: str, middleware: Any = None) -> Any:
        usual = getattr(middleware, name, None)
        return {name: usual, **self._actor.options, **self._message.options}[name]

    def _for_filter(self, error: BaseException) -> BaseException:
        when, before = self._retry_when, self.count() - 1
        return for_filter(error, lambda each: when and when(before, each))

    def _is_retried(self, error: BaseException, before: int) -> bool:
        if self._retries is None or isinstance(error, SkipMessage) or self.expects(error):
            return False
        if when := self._retry_when:
            return bool(when(before, error))
        limit = self._option("max_retries", self._retries)
        return limit is None or before < limit

    def _record(self, error: BaseException) -> None:
        self._message.options["retries"] = self.count()
        with log_and_suppress("recording a traceback"):
            self._message.options["traceback"] = "".join(
                traceback.format_exception(error, limit=30)
            )

    def _publish(self, send: Callable[[], None]) -> None:
        def publish() -> None:
            try:
                send()
            except Exception as fault:
                self._message.fail()
                self.retry_was_lost(fault)

        in_place_of(self._retries or self._ours, self._message, publish)
