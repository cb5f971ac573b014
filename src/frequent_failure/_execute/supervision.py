"""One run of a job under a runner: where a decision meets an adapter."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._base.chains import chain, leaves, printed_cause
from .._base.coroutines import drive, result_of, throw
from .._base.log import log_and_suppress, log_and_suppress_all
from .._classify.runners import is_control_flow
from .._error.failure import QUIET, Failure, State, clock
from .._error.marks import failure_of, failures_of, mark
from .._error.wrapper import unwrap, unwrap_with_traceback, wrap
from .._report import check_ins, deferred, outcomes, safety_net
from .._report.scope import current, run_around
from .._rules.rules import RetryOn, Rule, Transient, implied_transient
from .._sentry import sdk
from .._sentry.events import Report
from .._upstreams.call import UpstreamCall
from .._upstreams.waking import Waker
from .deaths import killed, rule_for_a_kill
from .executor import Executor
from .function import rule_for, rules_of
from .run import Run


class Supervision(Executor):
    """The `with` block around one run. `supervise` uses it, and so can a runner's own hooks."""

    is_run = True
    #: The failure that the gate raised in place of running the job.
    skipped: Failure | None = None
    _asked: Mapping[str, bool] = frozendict()
    _answered: Mapping[str, UpstreamCall] = frozendict()
    #: Every upstream that this run has met.
    _met: Mapping[str, UpstreamCall] = frozendict()
    _waits_for: str | None = None
    _will_rerun = _may_wait = False
    _raised: BaseException | None = None
    _failure: Failure | None = None

    def __init__(self, run: Run, is_async: bool = True) -> None:
        self.run, self.is_async, self.since = run, is_async, clock.now

    def __enter__(self) -> Supervision:
        self.outer, self.over = current.get(), False
        current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current.set(self.outer)
        self.over = True
        for use in self._answered.values():
            with log_and_suppress("noting an upstream's answer"):
                use.succeeded(self.run.id)
        for name, use in self._met.items():
            if name != self._waits_for:
                with log_and_suppress("counting the jobs that wait"):
                    use.has_ended(self.run.id)
        if self.skipped and self.skipped.state is State.OPEN:
            why = "was not run while its upstream was down, and a decorator kept it from waiting"
            safety_net.release(self.skipped)
            outcomes.end(self.skipped, Report("gave_up", why))
            self._flush()
        if self.run.short_lived:
            check_ins.run_was_quiet.set(self._failure is not None and self._failure.state in QUIET)
        if deferred.waiting or safety_net.unresolved:
            with log_and_suppress_all("ending a run"):
                # In this order, so that a preview knows which of its events stand for a report.
                has_reported = safety_net.run_ended(self, self._will_rerun)
                deferred.finish(self, self._raised, self._failure)
                if has_reported:
                    self._flush()
        self._raised = self._failure = self.skipped = None

    @staticmethod
    def current() -> Supervision | None:
        return run_around(current.get())  # type: ignore[return-value]

    def meets(self, uses: Iterable[UpstreamCall]) -> None:
        self._met = {**self._met, **{use.name: use for use in uses}}

    def admits(self, use: UpstreamCall) -> bool:
        """Asked once for each name, or one rule would take the probe and the next refuse it."""
        if use.name not in self._asked:
            with log_and_suppress("asking after an upstream"):
                self._asked = {**self._asked, use.name: use.admits()}
        return self._asked.get(use.name, True)

    def was_answered(self, use: UpstreamCall) -> None:
        """It counts once the run is over, since a later call to the same upstream may fail."""
        self._answered = {**self._answered, use.name: use}

    def was_refused(self, use: UpstreamCall) -> None:
        self._answered = {name: each for name, each in self._answered.items() if name != use.name}

    def lists(self, error: BaseException) -> bool:
        return self._default_for(error) is not None or self._why_killed(error) is not None

    def takes(self, raised: BaseException) -> bool:
        """Whether we decide on this: a rule lists it, or it kills a job that has one."""
        return self._rule_for(raised) is not None or self._why_killed(raised) is not None

    def _why_killed(self, error: BaseException) -> str | None:
        why = self.run.why_killed(error)
        return why if why and self.run.defaults.cover(self.run.function) else None

    def _default_for(self, error: BaseException) -> Rule | None:
        run = self.run
        return rule_for(run.defaults.rules_for(run.function), error) if run.defaults else None

    def _rule_for(self, raised: BaseException) -> Rule | None:
        """The job's own, or else a default, or else the one that a helper's failure implies."""
        listed = failures_of(raised, self.since)
        if listed and listed[0].rule in rules_of(self.run.function):
            return listed[0].rule
        default = self._default_for(raised)
        if listed and (default is None or isinstance(default, Transient)):
            return implied_transient(listed[0].rule.report_after)
        return default

    async def settle(self, raised: BaseException) -> BaseException | None:
        """Deal with whatever the job raised, and return what it should raise instead."""
        self._raised = raised
        if isinstance(raised, GeneratorExit):  # an abandoned coroutine, which may await no more
            return raised
        with log_and_suppress_all("handling a failure"):
            if rule := self._rule_for(raised):
                # Under a default `transient`, the runner sees just what it would without us.
                wraps = isinstance(rule, RetryOn) or bool(failures_of(raised, self.since))
                failure = self._take(raised, rule)
                # Asked first, since counting a run changes what some runners would answer.
                self._may_wait = await self._can_wait(failure)
                if (wait := self._wait_for_upstream(failure)) is None:
                    await self._count(failure)
                return await self.execute(failure, wait, wraps)
            if why := self._why_killed(raised):
                return await self._settle_a_kill(raised, why)
            return await self._pass_on(raised)
        return unwrap(raised)

    def _take(self, raised: BaseException, rule: Rule) -> Failure:
        run = self.run
        self._failure = failure = self.failure_for(raised, run.name, rule, run.args, run.kwargs)
        failure.id = run.id
        if failure_of(raised):  # the runner's hooks may be given this wrapper, and log it
            mark(raised, failure)
        check_ins.watch()
        return failure

    async def _count(self, failure: Failure) -> None:
        with log_and_suppress("counting the job's runs"):
            failure.attempt = await result_of(self.run.count())

    def _wait_for_upstream(self, failure: Failure) -> float | None:
        run, use = self.run, failure.use
        if not (failure.is_upstreams_fault and self._may_wait):
            return None
        failure.attempt = 0  # it spends none
        can_wake = run.can_wake and Waker.reads_this_ledger()
        wait, run.held_for = use.postpone(failure, use.name in self._asked, can_wake)
        return float(wait)

    def spare(self, failure: Failure) -> float | None:
        with log_and_suppress("judging whose fault a failure is"):
            if self._may_wait:
                wait: float | None = failure.use.spare(failure)
                return wait
        return None

    async def _can_wait(self, failure: Failure) -> bool:
        """Whether the user has allowed this job another run. An outage is no such consent."""
        rule = failure.rule
        if not (failure.use and self.run.can_postpone):
            return False
        if not failure.was_run:  # it has not had this one
            return True
        if isinstance(rule, RetryOn):
            return 1 not in (rule.attempts, self.run.max_attempts)
        if isinstance(rule, Transient) and rule.asks:
            return await result_of(self.run.has_retries(wrap(failure)))
        return False

    async def _settle_a_kill(self, raised: BaseException, why: str) -> BaseException:
        """The runner goes on as it would have, with its own error. That makes no other event."""
        run, signal, fault = self.run, None, None
        rule = rule_for_a_kill(run.function)
        self._failure = failure = Failure(killed(why, raised), run.name, rule, id=run.id)
        deferred.cover(self, failure)
        await self._count(failure)
        try:
            signal = await result_of(run.leave(raised, False))
        except Exception as refusal:
            fault = refusal
        mark(raised, failure)
        if signal is None:
            self.give_up(failure, fault)
            return raised
        self.hide(failure, None)
        return signal

    async def _pass_on(self, raised: BaseException) -> BaseException:
        """No rule lists it. But it may tell how the job, and its helpers' failures, have ended."""
        run = self.run
        if failures_of(raised):  # an earlier job met it, and what was decided then does not hold
            raised = unwrap_with_traceback(raised)
            for each in (raised, *leaves(raised)):
                mark(each, None)
        is_signal = run.why_killed(raised) is not None or is_control_flow(type(raised))
        if is_signal or safety_net.unresolved:
            self._will_rerun = await result_of(run.will_rerun(raised))
        if is_signal and self._will_rerun:
            deferred.finish(self, raised, will_rerun=True)
            return raised
        if await result_of(run.ran_out(raised)) and (cause := self._listed_cause(raised)):
            await self._count(failure := self._take(*cause))
            mark(raised, failure)
            self.give_up(failure, None)
            await self.call_back(failure)
        elif run.defaults.cover(run.function) and not is_signal:
            await result_of(run.count())
        if not (is_signal or run.expects(raised)):  # a bug's own event shows what led to it
            for link in chain(raised, printed_cause):
                if (helper := failure_of(link, self.since)) and not helper.was_captured:
                    safety_net.release(helper)
        return raised

    def _listed_cause(self, raised: BaseException) -> tuple[BaseException, Rule] | None:
        if (cause := raised.__cause__ or raised.__context__) is None:
            return None
        rule = rule_for(rules_of(self.run.function), cause) or self._rule_for(cause)
        return (cause, rule) if rule else None

    def hide(self, failure: Failure, wait: float | None) -> None:
        def on_lost_retry(fault: BaseException | None) -> None:
            if fault is not None:
                mark(fault, failure)  # the runner logs that too, and one event is enough
            self.is_async = False
            self.give_up(failure, fault)
            drive(self.call_back(failure))

        self._will_rerun, self.run._on_lost_retry = True, on_lost_retry
        if self._may_wait and failure.attempt == 1:
            with log_and_suppress("noting a job's first attempt"):
                failure.use.start_afresh(str(failure.id))
        if wait is not None and not failure.attempt:
            self._waits_for = failure.use.name
            outcomes.postpone(failure, wait)
            if failure.was_run:  # a probe may have sent the alert
                self._flush()
        elif outcomes.hide(failure, wait):
            self._flush()

    def give_up(self, failure: Failure, fault: BaseException | None) -> None:
        is_news = bool(fault) or failure.was_captured or not self.run.expects(failure.error)
        outcomes.give_up(failure, fault, handled=False, send=is_news)
        with log_and_suppress("telling the runner of a death"):
            self.run.gave_up()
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
