"""One run of a Celery task."""

import functools
import time
from traceback import walk_tb
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import Task, states
from celery.exceptions import Ignore, MaxRetriesExceededError, Reject, Retry, TaskRevokedError
from celery.utils.time import get_exponential_backoff_interval

from ..._base.log import log_and_suppress
from ..._base.text import discard_reason, traceback_of
from .. import Run
from . import _chords, _later, _patches


def _listed(task: Task, option: str) -> tuple[type, ...]:
    return tuple(getattr(task, option, ()))


def max_retries(task: Task) -> Any:
    limit = getattr(task, "retry_kwargs", {}).get("max_retries", task.max_retries)
    return getattr(task, "override_max_retries", limit)


class Discarded(Ignore):  # type: ignore[misc]
    """The worker's main process knows it from an `Ignore` of the task's own."""


class CeleryRun(Run):
    def __init__(self, function: Any, task: Task, request: Any, args: Any, kwargs: Any) -> None:
        super().__init__(function, task.name, request.id, args, kwargs)
        self._task, self._request = task, request
        self.defaults = task._frequent_failure._frequent_failure.defaults
        if isinstance(request.headers, dict) and _later.WAITS in request.headers:
            _later.forget_the_wait(request)

    def count(self) -> int:
        return int(self._request.retries) + 1

    def retry(self, error: BaseException, wait: float, queue: str | None) -> Any:
        return self._again(error, wait, queue, self._request.retries + 1)

    def postpone(self, error: BaseException, wait: float) -> Any:
        if expires := _later.timestamp(self._request.expires):  # that is reported as it comes due
            wait = min(wait, max(expires - time.time(), 1))
        return self._again(error, wait, None, self._request.retries)

    @property
    def can_postpone(self) -> bool:
        return not (self._request.is_eager or _later.is_fifo(self._request.delivery_info))

    @property
    def can_wake(self) -> bool:  # type: ignore[override]
        return _later.can_wake(self._task.app)

    def _again(self, error: BaseException, wait: float, queue: str | None, retries: int) -> Any:
        # Not `task.retry(max_retries=...)`, whose limit sticks to the task for later jobs.
        request = self._request
        again = self._task.signature_from_request(
            request, queue=queue, countdown=wait, retries=retries
        )
        if not request.is_eager:
            _later.send_later(self._task, self.held_for, again.args, again.kwargs, **again.options)
            self._take_check_in()  # the retry carries it on
        return Retry(exc=error, when=wait, is_eager=request.is_eager, sig=again)

    def leave(self, error: BaseException, ask: bool) -> Any:
        task = self._task
        if not self._is_retried(error, ask):
            return None
        if not (_listed(task, "autoretry_for") or self._request.is_eager):
            # This retry is ours. The task's own `retry` still chooses its wait, and may refuse it.
            task = _patches.sending_with(task, functools.partial(_later.send_later, task, None))
        try:
            retry = task.retry(**{**self._retry_options(), "exc": error, "throw": False})
        except Retry as raised:  # from a base class that ignores `throw`
            retry = raised
        except Reject as reject:  # the broker refused
            raise reject.__context__ or reject from None
        except Exception as raised:
            if raised is not error:
                raise
            return None  # the budget is spent
        if not self._request.is_eager:
            self._take_check_in()
        return retry

    def has_retries(self, error: BaseException) -> bool:
        return self._limit != 0 and self._is_retried(error, ask=True)

    def _is_retried(self, error: BaseException, ask: bool) -> bool:
        """By the task's filters, whatever is left of its budget."""
        if isinstance(error, _listed(self._task, "dont_autoretry_for")):
            return False
        if only := _listed(self._task, "autoretry_for"):
            return isinstance(error, only)
        return ask and not (self.expects(error) or _was_refused(error))

    @property
    def _limit(self) -> Any:
        return max_retries(self._task)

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
        if _patches.has_autoretry(task) and hasattr(task, "override_max_retries"):
            options["max_retries"] = task.override_max_retries
        return options

    def stop(self, error: BaseException) -> None:
        _patches.stop_autoretry(self._task, self._request)
        _chords.answer_for(self._task.backend, self._request)

    def discard(self, error: BaseException) -> Any:
        reason = discard_reason(error)
        task, request = self._task, self._request
        if not request.is_eager:
            # `Ignore` alone would leave it PENDING.
            with log_and_suppress("recording a discarded task"):
                _chords.answer_for(self._task.backend, self._request)
                task.backend.mark_as_failure(
                    request.id,
                    TaskRevokedError(reason),
                    traceback_of(error),
                    request=request,
                    store_result=not request.ignore_result or task.store_errors_even_if_ignored,
                    call_errbacks=False,
                    state=states.REVOKED,
                )
        # Celery does none of these for a task that is ignored, and they may release its lock.
        with log_and_suppress("the task's on_failure"):
            info = ExceptionInfo((type(error), error, error.__traceback__))
            task.on_failure(error, request.id, request.args, request.kwargs, info)
        with log_and_suppress("the task's after_return"):
            task.after_return(states.REVOKED, error, request.id, request.args, request.kwargs, None)
        if (check_in := self._take_check_in())["monitor_slug"]:
            from sentry_sdk.crons import capture_checkin

            capture_checkin(**check_in, status="ok")
        return Discarded(reason)

    def will_rerun(self, error: BaseException) -> bool:
        if isinstance(error, Reject):
            return bool(error.requeue and self._task.acks_late)
        if isinstance(error, (Retry, Ignore)):
            return isinstance(error, Retry)
        has_budget = self._limit is None or self._request.retries < self._limit
        return has_budget and self._is_retried(error, ask=False)

    def ran_out(self, error: BaseException) -> bool:
        return isinstance(error, MaxRetriesExceededError) and not self.will_rerun(error)

    def integration_for(self, error: BaseException) -> str | None:
        return None if self.will_rerun(error) or self.expects(error) else "celery"

    def expects(self, error: BaseException) -> bool:
        return isinstance(error, tuple(self._task.throws))

    def _take_check_in(self) -> dict[str, Any]:
        """Keep Sentry's integration from failing the check-in that beat opened for this task."""
        headers = self._request.headers or {}
        headers.update(headers.pop("headers", None) or {})
        slug = headers.pop("sentry-monitor-slug", None)
        return {"monitor_slug": slug, "check_in_id": headers.get("sentry-monitor-check-in-id")}


def _was_refused(error: BaseException) -> bool:
    """Whether the task has asked for itself, with `self.retry`, and met a limit of its own."""
    return any(frame.f_code is Task.retry.__code__ for frame, _ in walk_tb(error.__traceback__))
