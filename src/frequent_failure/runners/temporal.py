"""Temporal's activities: `Worker(..., interceptors=[install()])`."""

from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio import activity, exceptions
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from . import Default, Defaults, Run, discard_reason, require, supervise

__all__ = ["install"]

# The server decides a little later than we do. When in doubt, report.
_MARGIN = timedelta(seconds=0.25)


def install(*, default: Default = None) -> Interceptor:
    """The interceptor that lets the decorators on activities see and steer Temporal's retries."""
    require("temporalio", "1.18", "1.38", exceptions, "ApplicationErrorCategory")
    return _Interceptor(Defaults(default))


class _Interceptor(Interceptor):
    def __init__(self, defaults: Defaults) -> None:
        self._defaults = defaults

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Inbound(next, self._defaults)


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
        return None if self._is_last else _like(error, str(error), non_retryable=True)

    def discard(self, error: BaseException) -> BaseException:
        benign = exceptions.ApplicationErrorCategory.BENIGN
        return _like(error, discard_reason(error), non_retryable=True, category=benign)

    def will_rerun(self, error: BaseException) -> bool:
        info, policy = self._info, self._policy
        if getattr(error, "non_retryable", False) or _type(error) in (
            policy.non_retryable_error_types or ()
        ):
            return False
        if self._is_last:
            return False
        if not info.schedule_to_close_timeout:
            return True
        wait = getattr(error, "next_retry_delay", None) or self._backoff()
        deadline = info.scheduled_time + info.schedule_to_close_timeout
        return datetime.now(UTC) + wait + _MARGIN < deadline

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
