"""One run of a job under a runner: where a decision meets an adapter."""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from .._base.chains import leaves
from .._base.coroutines import drive, result_of, throw
from .._base.log import log_and_suppress, log_and_suppress_all
from .._classify.runners import is_control_flow
from .._sentry import sdk
from .._settings import settings
from . import outcomes
from .decide import Postpone, RunAgain, UseRunnerPolicy, spend_an_attempt
from .executor import Executor, wait_of
from .failure import QUIET, Failure, State, clock
from .function import rule_for, rules_of
from .kills import failure_by_a_kill
from .marks import failure_of, failures_of, mark
from .rules import RetryOn, Rule, Transient, implied_transient
from .run import Run
from .scope import Ending, Scope, current, outward
from .wrapper import unwrap, unwrap_with_traceback

#: Whether the last short-lived run hid its failure. Sentry's integration for RQ fails a cron
#: check-in only after the run, when the error is out of sight.
ended_quietly: ContextVar[bool] = ContextVar("frequent_failure.quiet", default=False)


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
            except BaseException as raised:
                if (error := drive(supervision.settle(raised))) is raised:
                    del error  # a cycle through this frame would keep the job's locals alive
                    raise
        return None if error is None else throw(error)

    async def job_async(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if (run := start(*args, **kwargs)) is None:
            return await function(*args, **kwargs)
        with Supervision(run) as supervision:
            try:
                return await function(*args, **kwargs)
            except BaseException as raised:
                if (error := await supervision.settle(raised)) is raised:
                    del error
                    raise
        return None if error is None else throw(error)

    supervised = job_async if inspect.iscoroutinefunction(function) else job
    functools.update_wrapper(supervised, function)
    vars(supervised).pop("__signature__", None)  # a bound method's would bring `self` back
    return supervised


def run_around(scope: Scope | None) -> Supervision | None:
    for each in outward(scope):
        if isinstance(each, Supervision):
            return each
    return None


class Supervision(Scope, Executor):
    """The `with` block around one run. `supervise` uses it, and so can a runner's own hooks."""

    is_run = True
    _raised: BaseException | None = None
    _failure: Failure | None = None
    _is_signal = _will_rerun = False

    def __init__(self, run: Run, is_async: bool = True) -> None:
        self.run, self.is_async, self.since = run, is_async, clock.now
        self.is_over, self.followers = False, {}

    def __enter__(self) -> Supervision:
        self.outer = current.get()
        current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current.set(self.outer)
        run, raised, failure = self.run, self._raised, self._failure
        self._raised = self._failure = None
        if run.short_lived:
            ended_quietly.set(failure is not None and failure.state in QUIET)
        if self.followers or failure:
            ending = Ending(
                run.args, run.kwargs, raised, failure, self._is_signal, self._will_rerun
            )
            with log_and_suppress_all("ending a run"):
                self.end(ending)
                self._flush()
        self.is_over = True  # only now, so that its followers still find what they keep under it

    @staticmethod
    def current() -> Supervision | None:
        return run_around(current.get())

    async def settle(self, raised: BaseException) -> BaseException | None:
        """Deal with whatever the job raised, and return what it should raise instead."""
        self._raised = raised
        if isinstance(raised, GeneratorExit):  # an abandoned coroutine, which may await no more
            self._is_signal = True
            return raised
        with log_and_suppress_all("handling a failure"):
            if rule := self._rule_for(raised):
                return await self._settle_a_failure(raised, rule)
            if why := self._why_killed(raised):
                return await self._settle_a_kill(raised, why)
            return await self._pass_on(raised)
        return unwrap(raised)

    async def _settle_a_failure(self, raised: BaseException, rule: Rule) -> BaseException | None:
        # Under a default `transient`, the runner sees just what it would without us.
        wraps = isinstance(rule, RetryOn) or bool(failures_of(raised, self.since))
        failure = self._failure_for(raised, rule)
        # Asked first, since steering the runner changes its answer.
        is_previewed = settings.preview and failure.was_run and self._would_be_an_event(failure)
        signal = await self.execute(failure, wraps)
        was_steered = failure.state in QUIET and signal is not failure.error
        if is_previewed and (was_steered or failure.state is State.DISCARDED):
            with log_and_suppress("previewing an event"):
                mark(failure.error, failure)
                sdk.capture_as_an_integration_would(failure.error)
        return signal

    async def _settle_a_kill(self, raised: BaseException, why: str) -> BaseException:
        """The runner goes on as it would have, with its own error. That makes no other event."""
        run, signal, fault = self.run, None, None
        self._failure = failure = failure_by_a_kill(run.name, run.id, why, run.function, raised)
        self.fail(failure, [])
        await spend_an_attempt(failure, run)
        try:
            signal = await result_of(run.leave(raised, False))
        except Exception as refusal:
            fault = refusal
        mark(raised, failure)
        if signal is None:
            self.give_up(failure, fault)
            return raised
        self.hide(failure, UseRunnerPolicy(ask=False))
        return signal

    async def _pass_on(self, raised: BaseException) -> BaseException:
        """No rule matches it. But it may tell how the job has ended."""
        run = self.run
        if failures_of(raised):  # an earlier job met it, and what was decided then does not hold
            raised = unwrap_with_traceback(raised)
            for each in (raised, *leaves(raised)):
                mark(each, None)
        self._is_signal = run.why_killed(raised) is not None or is_control_flow(type(raised))
        if self._is_signal or any(each.needs_will_rerun for each in list(self.followers)):
            self._will_rerun = await result_of(run.will_rerun(raised))
        if self._is_signal and self._will_rerun:
            return raised
        if await result_of(run.ran_out(raised)) and (cause := self._cause_with_a_rule(raised)):
            await spend_an_attempt(failure := self._failure_for(*cause), run)
            mark(raised, failure)
            self.give_up(failure, None)
            await self.call_back(failure)
        elif run.defaults.cover(run.function) and not self._is_signal:
            await result_of(run.count())  # a bug spends a run too
        return raised

    def has_rule_for(self, error: BaseException) -> bool:
        """While the job runs. Its own rules are asked through its `Call`."""
        return self._default_for(error) is not None or self._why_killed(error) is not None

    def takes(self, raised: BaseException) -> bool:
        """Whether we decide on this: a rule matches it, or it kills a job that has one."""
        return self._rule_for(raised) is not None or self._why_killed(raised) is not None

    def _rule_for(self, raised: BaseException) -> Rule | None:
        """The job's own, or else a default, or else the one that a helper's failure implies."""
        found = failures_of(raised, self.since)
        if found and found[0].rule in rules_of(self.run.function):
            return found[0].rule
        default = self._default_for(raised)
        if found and (default is None or isinstance(default, Transient)):
            return implied_transient(found[0].rule.report_after)
        return default

    def _default_for(self, error: BaseException) -> Rule | None:
        run = self.run
        return rule_for(run.defaults.rules_for(run.function), error) if run.defaults else None

    def _cause_with_a_rule(self, raised: BaseException) -> tuple[BaseException, Rule] | None:
        if (cause := raised.__cause__ or raised.__context__) is None:
            return None
        rule = rule_for(rules_of(self.run.function), cause) or self._rule_for(cause)
        return (cause, rule) if rule else None

    def _why_killed(self, error: BaseException) -> str | None:
        why = self.run.why_killed(error)
        return why if why and self.run.defaults.cover(self.run.function) else None

    def _failure_for(self, raised: BaseException, rule: Rule) -> Failure:
        run, error = self.run, unwrap_with_traceback(raised)
        self._failure = failure = Failure(error, run.name, rule, run.args, run.kwargs, run.id)
        self.fail(failure, self.helpers_behind(raised))
        if failure_of(raised):  # the runner's hooks may be given this wrapper, and log it
            mark(raised, failure)
        sdk.watch_check_ins()
        return failure

    def _would_be_an_event(self, failure: Failure) -> bool:
        with log_and_suppress("asking what Sentry would get"):
            name = self.run.integration_for(failure.error)
            return name is not None and (sdk.has_integration(name) or sdk.makes_events_of_logs())
        return False

    def hide(self, failure: Failure, action: RunAgain) -> None:
        def on_lost_retry(fault: BaseException | None) -> None:
            if fault is not None:
                mark(fault, failure)  # the runner logs that too, and one event is enough
            self.is_async = False
            self.give_up(failure, fault, was_waiting=isinstance(action, Postpone))
            drive(self.call_back(failure))

        self._will_rerun, self.run._on_lost_retry = True, on_lost_retry
        if isinstance(action, Postpone):
            outcomes.postpone(failure, action.wait)
        else:
            outcomes.hide(failure, wait_of(action))

    def discard(self, failure: Failure) -> None:
        outcomes.discard(failure)
        mark(failure.error, failure)  # the runner's hooks are given the original, and may log it

    def give_up(
        self, failure: Failure, fault: BaseException | None, was_waiting: bool = False
    ) -> None:
        is_news = bool(fault) or failure.was_captured or not self.run.expects(failure.error)
        outcomes.give_up(failure, fault, was_waiting=was_waiting, handled=False, send=is_news)
        self._flush()

    def _flush(self) -> None:
        if self.run.short_lived:
            sdk.flush_reports()
