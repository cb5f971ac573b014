"""One run of a Taskiq task."""

import functools
from traceback import walk_tb
from typing import Any

import taskiq
from taskiq import AsyncBroker, SimpleRetryMiddleware, TaskiqMessage
from taskiq.exceptions import NoResultError
from taskiq.kicker import AsyncKicker

from .. import Run
from .._plumbing.filters import for_filter
from . import _patches

_RETRIERS = (SimpleRetryMiddleware, getattr(taskiq, "SmartRetryMiddleware", SimpleRetryMiddleware))
_AROUND_A_TASK = {"anyio", "asyncio", "contextlib", "taskiq"}
_REQUEUES = "X-Taskiq-requeue"  # the label in which `Context.requeue` counts


def retriers(broker: AsyncBroker) -> list[Any]:
    return [each for each in broker.middlewares if isinstance(each, _RETRIERS)]


def _filter(retrier: Any, task: Any) -> Any:
    return task.labels.get("types_of_exceptions", retrier.types_of_exceptions)


class TaskiqRun(Run):
    result: Any
    sent_again = False

    def __init__(self, middleware: Any, message: TaskiqMessage) -> None:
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
        return bool(self._later.is_prompt)  # or else every job that waits would hold a worker

    async def _again(self, wait: float, queue: str | None, retries: int) -> Any:
        message = self.message
        labels = {**message.labels, "_retries": retries}
        labels.pop("delay", None)  # a broker that honours it would add it to our wait
        if queue:
            labels["queue_name"] = queue
        kick = functools.partial(self._later.kick, wait=wait, held_for=self.held_for)
        broker = _patches.sending_with(self._broker, kick)
        kicker: Any = AsyncKicker(message.task_name, broker, labels).with_task_id(message.task_id)
        await kicker.kiq(*message.args, **message.kwargs)
        return NoResultError()

    async def leave(self, error: BaseException, ask: bool) -> Any:
        result = self.result
        for retrier in retriers(self._broker):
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

        return any(map(retries, retriers(self._broker)))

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
