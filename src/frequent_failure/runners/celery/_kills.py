"""Ends that the worker's main process must tell of: a killed process, a discard and a death."""

import logging
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from billiard.einfo import ExceptionWithTraceback
from celery import signals
from celery.exceptions import Ignore, Reject, Retry, Terminated, TimeLimitExceeded, WorkerLostError
from celery.utils.imports import symbol_by_name

from .. import Defaults, KilledRuns, mark_as_echo, report_killed
from ._dead import park
from ._patches import options_for_one_request
from ._run import Discarded, max_retries

_killed: ContextVar[Any] = ContextVar("frequent_failure.celery", default=None)
_killed_pids: deque[int] = deque(maxlen=100)

#: The options of a task under which Celery does not run it again after a kill.
_FINAL_IF_LOST = {"reject_on_worker_lost": False, "retry_on_worker_lost": False}
_FINAL_IF_LATE = {"acks_on_timeout": True, "acks_on_failure_or_timeout": True}
_NO_FAILURES = Ignore, Reject, Retry, Terminated
#: Celery fails a task that has returned, or sent its retry, if it then cannot record that.
_AFTER_THE_RUN = re.compile(r", in (mark_as_done|handle_retry)\n")
_TOO_LATE = "it ran past its hard time limit"


def watch(tasks: Iterable[Any], queue_of: Callable[[Any], str | None]) -> None:
    for task in tasks:
        task._frequent_failure_queue_of = queue_of
        if not issubclass(theirs := symbol_by_name(task.Request), _Watched):
            task.Request = type("Request", (_Watched, theirs), {})
    signals.task_failure.connect(_on_failure)
    signals.task_retry.connect(_on_retry)
    for name in ("celery.worker.request", "celery.backends.base", "celery.backends.redis"):
        logging.getLogger(name).addFilter(_quieten_request)
    logging.getLogger("multiprocessing").addFilter(_quieten_pool)


class _Watched:
    task: Any
    has_failed = is_retried = _is_requeued = _is_settled = False
    _retries_in_message = _earlier_kills = 0

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._retries_in_message = self.request_dict.get("retries") or 0
        # SQS does not say whether it has delivered a message before.
        is_repeat = (
            self.delivery_info.get("redelivered") or "sqs_message" in self.message.delivery_info
        )
        if is_repeat and self.task.acks_late and self.task._has_rules():
            self._earlier_kills = self._killed_runs.get()
            if self._budget is not None:  # a killed run is a run, so the task counts on from it
                self.request_dict["retries"] = self._run - 1

    def on_timeout(self: Any, soft: bool, timeout: float) -> None:
        with self._killed_if(not soft, _TOO_LATE):
            super().on_timeout(soft, timeout)  # type: ignore[misc]

    def on_failure(self: Any, exc_info: Any, *args: Any, **kwargs: Any) -> Any:
        error = exc_info.exception
        error = error.exc if isinstance(error, ExceptionWithTraceback) else error
        if isinstance(error, Discarded):  # or a monitor would show it as running for ever
            self.send_event("task-revoked", terminated=False, signum=None, expired=False)
        is_timeout = isinstance(error, TimeLimitExceeded)
        is_lost = isinstance(error, (WorkerLostError, SystemExit, KeyboardInterrupt))
        why = _TOO_LATE if is_timeout else f"its process ended: {error}"
        if not (is_timeout or is_lost) and self._has_died(error, exc_info.traceback):
            park(self, error, exc_info.traceback)
        with self._killed_if(is_timeout or is_lost, why):
            return super().on_failure(exc_info, *args, **kwargs)  # type: ignore[misc]

    def _has_died(self: Any, error: BaseException, traceback: str) -> bool:
        from celery.worker import state

        # A worker that is out of memory ends, and the broker has back what is not acknowledged.
        will_return = isinstance(error, MemoryError) and not self.acknowledged
        is_meant = isinstance(error, _NO_FAILURES) or self.id in state.revoked
        return not (will_return or is_meant or _AFTER_THE_RUN.search(traceback))

    def cancel(self: Any, *args: Any, **kwargs: Any) -> None:
        """As in a cold shutdown. The broker has the task back unless it was acknowledged."""
        super().cancel(*args, **kwargs)  # type: ignore[misc]
        if self.acknowledged:
            self._settle("its worker was stopped")

    def reject(self, requeue: bool = False) -> None:
        self._is_requeued = requeue
        super().reject(requeue)  # type: ignore[misc]

    @contextmanager
    def _killed_if(self: Any, is_killed: bool, why: str) -> Iterator[None]:
        """Around Celery's own handling, which shows whether the task will run again."""
        if not is_killed:
            yield
            return
        from celery.worker import state

        # A deploy that signals every process is no fault of the task's, and spends no run.
        is_stopping = state.should_stop is not None or state.should_terminate is not None
        is_last = not is_stopping and self._budget is not None and self._run >= self._budget
        final = _FINAL_IF_LATE if why == _TOO_LATE else _FINAL_IF_LOST
        token = _killed.set(self)
        try:
            with options_for_one_request(self.task, final if is_last else {}):
                yield
        finally:
            _killed.reset(token)
            if self.task._has_rules():
                _killed_pids.append(self.worker_pid)
            has_failed = self.has_failed or (why == _TOO_LATE and self.acknowledged)
            if self.is_retried or self._is_requeued or has_failed:
                self._settle(why, is_counted=not is_stopping)

    def _settle(self: Any, why: str, is_counted: bool = True) -> None:
        if self._is_settled:
            return
        self._is_settled = True
        if not (will_rerun := self._is_requeued or self.is_retried):
            park(self, f"JobKilledError: {why}")
        if not self.task._has_rules():
            return
        if self._is_requeued and is_counted:
            self._killed_runs.set(self._earlier_kills + 1)
        facts = {"will_rerun": will_rerun, "function": self.task._job_function}
        report_killed(self.name, self.id, self._run, why, **facts)

    @property
    def _run(self) -> int:
        return self._retries_in_message + self._earlier_kills + 1

    @property
    def _killed_runs(self: Any) -> KilledRuns:
        return KilledRuns(f"{self.id} {self._retries_in_message}")

    @property
    def _budget(self) -> int | None:
        task, limit = self.task, max_retries(self.task)
        defaults: Defaults = task._frequent_failure._frequent_failure.defaults
        return defaults.budget(task._job_function, None if limit is None else limit + 1)


def _on_failure(**_: Any) -> None:
    """Celery sends this for a lost process only if the task will not run again."""
    if request := _killed.get():
        request.has_failed = True


def _on_retry(**_: Any) -> None:
    if request := _killed.get():
        request.is_retried = True


def _quieten_request(record: logging.LogRecord) -> bool:
    return mark_as_echo(record) if _has_rules(_killed.get()) else True


def _has_rules(request: Any) -> bool:
    return isinstance(request, _Watched) and request.task._has_rules()


def _quieten_pool(record: Any) -> bool:
    """The pool logs a process's exit, before or after its task is failed."""
    from celery.worker.state import active_requests

    if not str(record.msg).startswith("Process %r pid:%r exited"):
        return True
    running = [each.worker_pid for each in list(active_requests) if _has_rules(each)]
    return mark_as_echo(record) if record.args[1] in (*running, *_killed_pids) else True
