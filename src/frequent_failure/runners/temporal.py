"""Temporal's activities: `Worker(..., interceptors=[install()])`."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio import activity, exceptions, workflow
from temporalio.common import RetryPolicy
from temporalio.converter import PayloadConverter
from temporalio.exceptions import ApplicationError
from temporalio.worker import (
    ActivityInboundInterceptor,
    ExecuteActivityInput,
    Interceptor,
    StartLocalActivityInput,
    WorkflowInboundInterceptor,
    WorkflowOutboundInterceptor,
)

from .._base.records import Default
from .._base.text import discard_reason
from . import Defaults, Run, supervise
from ._plumbing.versions import require

__all__ = ["install"]

# The server decides a little later than we do. When in doubt, report.
_MARGIN = timedelta(seconds=0.25)
#: The header of a local activity: when its workflow first asked for it.
_SCHEDULED = "frequent_failure_scheduled"


def install(*, default: Default = None) -> Interceptor:
    """The interceptor that lets the decorators on activities see and steer Temporal's retries."""
    require("temporalio", "1.18", "1.38", exceptions, "ApplicationErrorCategory")
    return _Interceptor(Defaults(default))


class _Interceptor(Interceptor):
    def __init__(self, defaults: Defaults) -> None:
        self._defaults = defaults

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Inbound(next, self._defaults)

    def workflow_interceptor_class(self, input: object) -> type[WorkflowInboundInterceptor]:
        return _InWorkflow


class _InWorkflow(WorkflowInboundInterceptor):
    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        super().init(_FromWorkflow(outbound))


class _FromWorkflow(WorkflowOutboundInterceptor):
    def start_local_activity(self, input: StartLocalActivityInput) -> Any:
        """After a long backoff its `scheduled_time` starts afresh, though its deadline does not."""
        now = PayloadConverter.default.to_payload(workflow.time())
        input.headers = {**input.headers, _SCHEDULED: now}
        return super().start_local_activity(input)


class _Inbound(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, defaults: Defaults) -> None:
        super().__init__(next)
        self._execute = supervise(next.execute_activity, lambda input: _Attempt(input, defaults))

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        __tracebackhide__ = True
        return await self._execute(input)


class _Attempt(Run):
    def __init__(self, input: ExecuteActivityInput, defaults: Defaults) -> None:
        self._info = info = activity.info()
        name = f"{info.workflow_id}/{info.activity_id}"
        super().__init__(input.fn, info.activity_type, name, tuple(input.args), {})
        self._policy = info.retry_policy or RetryPolicy()
        self._scheduled = input.headers.get(_SCHEDULED)
        self.defaults, self.max_attempts = defaults, self._policy.maximum_attempts or None

    def count(self) -> int:
        return self._info.attempt

    def leave(self, error: BaseException, ask: bool) -> BaseException | None:
        return error if self.will_rerun(error) else None

    def retry(self, error: BaseException, wait: float, queue: str | None) -> BaseException | None:
        delay = timedelta(seconds=max(wait, 0.001))  # zero would mean the policy's own
        signal = _like(error, str(error), next_retry_delay=delay)
        return signal if self.will_rerun(signal) else None

    def stop(self, error: BaseException) -> BaseException | None:
        # A workflow is given a local activity's final error bare, where it expects a timeout.
        if self._is_last or (self._info.is_local and not self.will_rerun(error)):
            return None
        return _like(error, str(error), non_retryable=True)

    def discard(self, error: BaseException) -> BaseException:
        benign = exceptions.ApplicationErrorCategory.BENIGN
        return _like(error, discard_reason(error), non_retryable=True, category=benign)

    def will_rerun(self, error: BaseException) -> bool:
        info, policy = self._info, self._policy
        if getattr(error, "non_retryable", False) or _type(error) in (
            policy.non_retryable_error_types or ()
        ):
            return False
        ended = activity.cancellation_details()
        if self._is_last or (ended and ended.cancel_requested):
            return False
        if not info.schedule_to_close_timeout:
            return True
        wait = getattr(error, "next_retry_delay", None) or self._backoff()
        deadline = self._first_scheduled + info.schedule_to_close_timeout
        return datetime.now(UTC) + wait + _MARGIN < deadline

    def why_killed(self, error: BaseException) -> str | None:
        ended, info = activity.cancellation_details(), self._info
        if not (ended and isinstance(error, (asyncio.CancelledError, exceptions.CancelledError))):
            return None
        if ended.worker_shutdown:
            return "its worker was stopped"
        # The server says only that it knows the activity no more, as when its workflow has ended.
        limits = (
            (info.started_time, info.start_to_close_timeout),
            (info.scheduled_time, info.schedule_to_close_timeout),
        )
        is_late = any(span and datetime.now(UTC) + _MARGIN >= at + span for at, span in limits)
        is_timeout = ended.timed_out or (ended.not_found and is_late)
        return "it ran past its time limit" if is_timeout else None

    @property
    def _first_scheduled(self) -> datetime:
        if self._scheduled is None:
            return self._info.scheduled_time
        return datetime.fromtimestamp(PayloadConverter.default.from_payload(self._scheduled), UTC)

    @property
    def _is_last(self) -> bool:
        return self.max_attempts is not None and self.count() >= self.max_attempts

    def _backoff(self) -> timedelta:
        policy = self._policy
        longest = (policy.maximum_interval or policy.initial_interval * 100).total_seconds()
        growth = policy.backoff_coefficient ** min(self._info.attempt - 1, 100)
        return timedelta(seconds=min(policy.initial_interval.total_seconds() * growth, longest))


def _type(error: BaseException) -> str | None:
    """The name that a policy and a workflow know the error by."""
    return error.type if isinstance(error, ApplicationError) else error.__class__.__name__


def _like(error: BaseException, message: str, **options: Any) -> ApplicationError:
    details = error.details if isinstance(error, ApplicationError) else ()
    return ApplicationError(message, *details, type=_type(error), **options)
