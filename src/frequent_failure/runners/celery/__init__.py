"""Celery: `install(app)`."""

import functools
import logging
import re
from traceback import walk_tb
from typing import Any

from celery import Celery, Task, current_task, signals, states
from celery.backends.redis import RedisBackend
from celery.exceptions import Ignore, Reject, Retry, TaskRevokedError
from celery.utils.time import get_exponential_backoff_interval

from ... import FrequentFailureError
from .. import (
    KEEP_UNKNOWN,
    Duration,
    Run,
    UnknownJobs,
    discard_reason,
    is_decorated,
    log_and_suppress,
    mark_as_echo,
    mark_installed,
    report_expired,
    supervise,
    traceback_of,
)
from ._unknown import PutBack

__all__ = ["install"]


def install(app: Celery, *, keep_unknown: Duration | None = KEEP_UNKNOWN) -> None:
    """Let the decorators on this app's tasks see and steer Celery's retries."""
    mark_installed("celery")
    first = not hasattr(app, "_frequent_failure")
    app._frequent_failure = UnknownJobs(keep_unknown)
    if not first:
        return

    # No signal tells of a new task, and `app.tasks` would finalize the app before its time.
    registry = app._tasks

    class Registry(type(registry)):  # type: ignore[misc]
        def __setitem__(self, name: str, task: Task) -> None:
            _supervise(task)
            super().__setitem__(name, task)

    registry.__class__ = Registry
    for task in registry.values():
        _supervise(task)
    app.steps["consumer"].add(PutBack)
    signals.task_revoked.connect(_on_revoked)
    logging.getLogger("celery.backends.redis").addFilter(_quieten_chord_error)


def _supervise(task: Task) -> None:
    if hasattr(task, "_frequent_failure") or task.name.startswith("celery."):
        return
    task._frequent_failure = True
    # Inside `autoretry_for`, which would publish a retry before we had decided on one.
    slot = "_orig_run" if hasattr(task, "_orig_run") else "run"
    function = getattr(task, slot)

    def start(*args: Any, **kwargs: Any) -> Run | None:
        request = task.request
        return (
            None if request.called_directly else _CeleryRun(function, task, request, args, kwargs)
        )

    supervised = supervise(function, start)

    def run(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            return supervised(*args, **kwargs)
        except Retry as retry:
            # An eager task that propagates errors would raise this at its caller, and end there.
            ours = isinstance(retry.exc, FrequentFailureError)
            if not (ours and retry.is_eager and task.app.conf.task_eager_propagates):
                raise
        task.request.retries += 1
        return run(*args, **kwargs)

    setattr(task, slot, functools.update_wrapper(run, supervised))


def _listed(task: Task, option: str) -> tuple[type, ...]:
    return tuple(getattr(task, option, ()))


class _CeleryRun(Run):
    def __init__(self, function: Any, task: Task, request: Any, args: Any, kwargs: Any) -> None:
        super().__init__(function, task.name, request.id, args, kwargs)
        self._task, self._request = task, request

    def count(self) -> int:
        return int(self._request.retries) + 1

    def retry(self, error: BaseException, wait: float, queue: str | None) -> Any:
        # Not `task.retry(max_retries=...)`, whose limit sticks to the task for later jobs.
        request = self._request
        again = self._task.signature_from_request(
            request, queue=queue, countdown=wait, retries=request.retries + 1
        )
        if not request.is_eager:
            again.apply_async()
        return Retry(exc=error, when=wait, is_eager=request.is_eager, sig=again)

    def leave(self, error: BaseException, ask: bool) -> Any:
        task = self._task
        only = _listed(task, "autoretry_for")
        if isinstance(error, _listed(task, "dont_autoretry_for")):
            return None
        if only:
            if not isinstance(error, only):
                return None
        elif not ask or isinstance(error, tuple(task.throws)) or _was_refused(error):
            return None
        try:
            return task.retry(**{**self._retry_options(), "exc": error, "throw": False})
        except Retry as retry:  # from a base class that ignores `throw`
            return retry
        except Reject as reject:  # the broker refused
            raise reject.__context__ or reject from None
        except Exception as raised:
            if raised is not error:
                raise
            return None  # the budget is spent

    def _retry_options(self) -> dict[str, Any]:
        """What `autoretry_for` would pass to `task.retry`."""
        task = self._task
        options = dict(getattr(task, "retry_kwargs", {}))
        if backoff := getattr(task, "retry_backoff", False):
            options["countdown"] = get_exponential_backoff_interval(
                factor=int(max(1.0, float(backoff))),
                retries=self._request.retries,
                maximum=int(getattr(task, "retry_backoff_max", 600)),
                full_jitter=getattr(task, "retry_jitter", True),
            )
        if hasattr(task, "_orig_run") and hasattr(task, "override_max_retries"):
            options["max_retries"] = task.override_max_retries
        return options

    def stop(self, error: BaseException) -> None:
        if hasattr(self._task, "_orig_run"):
            self._request.called_directly = True  # so `autoretry_for` raises, and does not publish
        self._answer_for_chord()

    def discard(self, error: BaseException) -> Any:
        reason = discard_reason(error)
        task, request = self._task, self._request
        if not request.is_eager:
            with log_and_suppress(
                "recording a discarded task"
            ):  # `Ignore` alone would leave it PENDING
                self._answer_for_chord()
                task.backend.mark_as_failure(
                    request.id,
                    TaskRevokedError(reason),
                    traceback_of(error),
                    request=request,
                    store_result=not request.ignore_result or task.store_errors_even_if_ignored,
                    call_errbacks=False,
                    state=states.REVOKED,
                )
        return Ignore(reason)

    def _answer_for_chord(self) -> None:
        request, backend = self._request, self._task.backend
        if (request.chord or request.chain) and isinstance(backend, RedisBackend):
            with log_and_suppress("marking a chord's task"):
                backend.set(_chord_key(request.id), "1")


def _was_refused(error: BaseException) -> bool:
    """Whether the task has asked for itself, with `self.retry`, and met a limit of its own."""
    return any(frame.f_code is Task.retry.__code__ for frame, _ in walk_tb(error.__traceback__))


def _chord_key(task_id: str) -> str:
    return f"frequent_failure:answered:{task_id}"


def _quieten_chord_error(record: logging.LogRecord) -> bool:
    """The last of a chord's tasks logs an error for one that failed, perhaps on another worker.
    If we have answered for that one, the line must not become an event."""
    with log_and_suppress("reading a chord's error"):
        failed = re.search(r"^Chord .*?Dependency (\S+) raised", record.getMessage())
        if failed and current_task and current_task.backend.get(_chord_key(failed[1])):
            mark_as_echo(record)
    return True


def _on_revoked(sender: Task, request: Any, expired: bool, **_: Any) -> None:
    ours = hasattr(sender, "_frequent_failure") and is_decorated(sender.run)
    if ours and expired and request.retries:
        report_expired(sender.name, request.retries)
