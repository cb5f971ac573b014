"""One run of a job under a runner: where a decision meets an adapter."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from .._base.coroutines import drive, result_of, throw
from .._base.log import log_and_suppress
from .._classify.runners import is_control_flow
from .._error.failure import Failure, clock
from .._error.marks import failures_of, mark
from .._error.wrapper import unwrap
from .._report import outcomes, safety_net
from .._report.scope import current, run_around
from .._rules.rules import implied_transient
from .._sentry import sdk
from .executor import Executor
from .function import rules_of
from .run import Run


class Supervision(Executor):
    """The `with` block around one run. `supervise` uses it, and so can a runner's own hooks."""

    is_run = True
    _will_rerun = False

    def __init__(self, run: Run, is_async: bool = True) -> None:
        self.run, self.is_async, self.since = run, is_async, clock.now

    def __enter__(self) -> "Supervision":
        self.outer, self.over = current.get(), False
        current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current.set(self.outer)
        self.over = True
        if safety_net.unresolved and safety_net.run_ended(self, self._will_rerun):
            self._flush()

    @staticmethod
    def current() -> "Supervision | None":
        return run_around(current.get())  # type: ignore[return-value]

    def takes(self, raised: BaseException) -> bool:
        """Whether this is a failure that a rule has listed."""
        return bool(failures_of(raised, self.since))

    async def settle(self, raised: BaseException) -> BaseException | None:
        """Deal with whatever the job raised, and return what it should raise instead."""
        run = self.run
        with log_and_suppress("handling a failure"):
            if listed := failures_of(raised, self.since):
                return await self.execute(await self._failure(raised, listed[0]))
            if is_control_flow(type(raised)):
                self._will_rerun = True
            elif rules_of(run.function):
                await result_of(run.count())
            return raised
        return unwrap(raised)

    async def _failure(self, raised: BaseException, listed: Failure) -> Failure:
        run, rule = self.run, listed.rule
        if rule not in rules_of(run.function):  # a helper's
            rule = implied_transient(rule.report_after)
        failure = self.failure_for(raised, run.name, rule, run.args, run.kwargs)
        failure.id = run.id
        with log_and_suppress("counting the job's runs"):
            failure.attempt = await result_of(run.count())
        return failure

    def hide(self, failure: Failure, wait: float | None) -> None:
        def on_lost_retry(fault: BaseException) -> None:
            mark(fault, failure)  # the runner logs that too, and one event is enough
            self.is_async = False
            self.give_up(failure, fault)
            drive(self.call_back(failure))

        self._will_rerun, self.run._on_lost_retry = True, on_lost_retry
        if outcomes.hide(failure, wait):
            self._flush()

    def give_up(self, failure: Failure, fault: BaseException | None) -> None:
        outcomes.give_up(failure, fault, handled=False)
        self._flush()

    def _flush(self) -> None:
        if self.run.short_lived:
            sdk.flush()


def supervise(function: Callable[..., Any], start: Callable[..., Run | None]) -> Callable[..., Any]:
    """Wrap what a runner calls to run a job. `start` gets the same arguments, and returns the
    `Run`, or `None` for a direct call that the runner has no part in."""

    def job(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if (run := start(*args, **kwargs)) is None:
            return function(*args, **kwargs)
        with Supervision(run, False) as supervision:
            try:
                return function(*args, **kwargs)
            except Exception as raised:
                if (error := drive(supervision.settle(raised))) is raised:
                    raise
        return None if error is None else throw(error)

    async def job_async(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if (run := start(*args, **kwargs)) is None:
            return await function(*args, **kwargs)
        with Supervision(run) as supervision:
            try:
                return await function(*args, **kwargs)
            except Exception as raised:
                if (error := await supervision.settle(raised)) is raised:
                    raise
        return None if error is None else throw(error)

    supervised = job_async if inspect.iscoroutinefunction(function) else job
    functools.update_wrapper(supervised, function)
    vars(supervised).pop("__signature__", None)  # a bound method's would bring `self` back
    return supervised
