"""Ends that the worker's main process must tell of: a killed process, and a discard."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from celery import signals
from celery.exceptions import TimeLimitExceeded, WorkerLostError
from celery.utils.imports import symbol_by_name

from .. import mark_as_echo, report_killed
from ._dead import park
from ._run import Discarded

_ending: ContextVar[Any] = ContextVar("frequent_failure.celery", default=None)
_killed_pids: deque[int] = deque(maxlen=100)


def watch(tasks: Iterable[Any]) -> None:
    for task in tasks:
        if not issubclass(theirs := symbol_by_name(task.Request), _Watched):
            task.Request = type("Request", (_Watched, theirs), {})
    signals.task_failure.connect(_on_failure)
    logging.getLogger("celery.worker.request").addFilter(_quieten_request)
    logging.getLogger("multiprocessing").addFilter(_quieten_pool)


class _Watched:
    task: Any
    is_reported = False

    def on_timeout(self: Any, soft: bool, timeout: float) -> None:
        with self._ending(timed_out=not soft):
            super().on_timeout(soft, timeout)  # type: ignore[misc]

    def on_failure(self: Any, exc_info: Any, *args: Any, **kwargs: Any) -> Any:
        error = getattr(exc_info.exception, "exc", exc_info.exception)
        if isinstance(error, Discarded):  # or a monitor would show it as running for ever
            self.send_event("task-revoked", terminated=False, signum=None, expired=False)
        with self._ending(timed_out=isinstance(error, TimeLimitExceeded)):
            return super().on_failure(exc_info, *args, **kwargs)  # type: ignore[misc]

    @contextmanager
    def _ending(self: Any, timed_out: bool) -> Iterator[None]:
        task = self.task
        is_acked = getattr(task, "acks_on_timeout", task.acks_on_failure_or_timeout)
        if timed_out and (is_acked or not task.acks_late):  # or else the broker has it back
            self.report("it ran past its hard time limit")
        token = _ending.set(self)
        try:
            yield
        finally:
            _ending.reset(token)

    def report(self: Any, why: str) -> None:
        if not self.is_reported and self.task._has_rules():
            self.is_reported = True
            park(self.task, self._context)
            _killed_pids.append(self.worker_pid)
            report_killed(self.name, self.id, self.request_dict.get("retries", 0) + 1, why)


def _on_failure(exception: BaseException, **_: Any) -> None:
    """Celery sends this for a lost process only if the task will not run again."""
    if isinstance(exception, WorkerLostError) and (request := _ending.get()):
        request.report(str(exception))


def _quieten_request(record: logging.LogRecord) -> bool:
    request = _ending.get()
    return mark_as_echo(record) if request and request.is_reported else True


def _has_rules(request: Any) -> bool:
    return isinstance(request, _Watched) and request.task._has_rules()


def _quieten_pool(record: Any) -> bool:
    """The pool logs a process's exit, before or after its task is failed."""
    from celery.worker.state import active_requests

    if not str(record.msg).startswith("Process %r pid:%r exited"):
        return True
    running = [each.worker_pid for each in list(active_requests) if _has_rules(each)]
    return mark_as_echo(record) if record.args[1] in (*running, *_killed_pids) else True
