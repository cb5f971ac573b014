"""Plain functions on the simulated worker, under a runner that retries every error, as RQ does."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
lazy import asyncio

from .._base.text import name_of_function
from .._sentry import sdk
from ..runners import Run, supervise

if TYPE_CHECKING:
    from ._worker import SimulatedJob, Worker


class FunctionRun(Run):
    #: The wait for the next run, and its number, once there is to be one.
    _next: tuple[float, int] | None = None
    _is_stopped = False

    def __init__(
        self,
        worker: Worker,
        function: Any,
        id: str,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        number: int = 1,
    ) -> None:
        super().__init__(function, name_of_function(function), id, args, kwargs)
        self._worker, self._number, self.can_wake = worker, number, worker.can_wake

    def send(self, wait: float = 0, held_for: str | None = None) -> SimulatedJob:
        return self._worker.schedule(self.name, str(self.id), wait, self._run, held_for)

    def _run(self) -> bool:
        job: Any = self.function
        try:
            result = supervise(job, lambda *args, **kwargs: self)(*self.args, **self.kwargs)
            if inspect.iscoroutine(result):
                asyncio.run(result)
        except Exception as error:
            if self._next is None:
                self.on_error(error)
            if self._next is not None:
                wait, number = self._next
                again = type(self)(self._worker, job, str(self.id), self.args, self.kwargs, number)
                again.name = self.name
                again.send(wait, self.held_for)
            return False
        return True

    def on_error(self, error: Exception) -> None:
        """No rule has asked for another run."""
        if self.leave(error, ask=False) is None:
            sdk.capture_as_an_integration_would(error)

    def count(self) -> int:
        return self._number

    def leave(self, error: BaseException, ask: bool) -> BaseException | None:
        return self.retry(error, self._worker.retry_delay, None) if self.will_rerun(error) else None

    def retry(self, error: BaseException, wait: float, queue: str | None) -> BaseException:
        self._next = wait, self._number + 1
        return error

    def postpone(self, error: BaseException, wait: float) -> BaseException:
        self._next = wait, self._number
        return error

    def stop(self, error: BaseException) -> None:
        self._is_stopped = True

    def has_retries(self, error: BaseException) -> bool:
        return self._worker.retries > 0

    def will_rerun(self, error: BaseException) -> bool:
        return self._number <= self._worker.retries and not self._is_stopped

    def integration_for(self, error: BaseException) -> str | None:
        return None if self.will_rerun(error) else "excepthook"  # which every client has
