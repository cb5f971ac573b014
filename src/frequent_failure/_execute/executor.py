"""Carries out the decision on a failure, in process or through an adapter."""

from abc import abstractmethod
from collections.abc import Awaitable, Mapping
from typing import Any

from .._base.chains import chain, explicit_cause
from .._base.coroutines import result_of
from .._base.log import log_and_suppress
from .._base.records import Job
from .._error.failure import Failure
from .._error.marks import failure_of, mark
from .._error.wrapper import unwrap_with_traceback, wrap
from .._report import deferred, outcomes, preview, safety_net
from .._report.scope import Scope
from .._report.settings import settings
from .._rules.decide import Discard, Postpone, Retry, UseRunnerPolicy, decide, out_of_attempts
from .._rules.rules import Rule
from .._sentry import sdk
from .run import Run


class Executor(Scope):
    """A scope that a failure can end: a decorated call, or a job's run. They differ in who acts,
    which is `run`, and in how sure they are of what follows, which is `hide` and `give_up`."""

    __slots__ = ()
    run: Run
    is_async: bool

    @abstractmethod
    def hide(self, failure: Failure, wait: float | None) -> None: ...

    @abstractmethod
    def give_up(self, failure: Failure, fault: BaseException | None) -> None: ...

    def spare(self, failure: Failure) -> float | None:
        """The wait for a job that is out of attempts, if it should be held and not die."""
        return None

    def failure_for(
        self,
        raised: BaseException,
        name: str,
        rule: Rule,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
    ) -> Failure:
        """This scope's own failure, which takes the place of any helper's that led to it."""
        marks = (failure_of(link, self.since) for link in chain(raised, explicit_cause))
        helpers = list(dict.fromkeys(filter(None, marks)))
        failure = Failure(unwrap_with_traceback(raised), name, rule, args, kwargs)
        for helper in helpers:
            safety_net.release(helper)
        outcomes.merge(failure, helpers)
        if self in deferred.waiting:
            deferred.cover(self, failure)
        return failure

    async def execute(
        self, failure: Failure, postpone: float | None = None, wraps: bool = True
    ) -> BaseException | None:
        """Return what the job should raise, if anything."""
        run, error, fault = self.run, failure.error, None
        # Asked first, since steering the runner changes its answer.
        is_previewed = settings.preview and failure.was_run and self._would_be_an_event(error)
        signal: BaseException | None = None
        action = decide(
            failure.rule,
            error,
            failure.attempt,
            limit=run.max_attempts,
            exhausted=failure.is_exhausted,
            postpone=postpone,
        )
        if isinstance(action, (Retry, UseRunnerPolicy, Postpone)):
            wait = None if isinstance(action, UseRunnerPolicy) else action.wait
            wrapper = wrap(failure, wait) if wraps else error
            try:
                if isinstance(action, Retry):
                    signal = await result_of(run.retry(wrapper, *action))
                elif isinstance(action, Postpone):
                    signal = await result_of(run.postpone(wrapper, *action))
                else:
                    signal = await result_of(run.leave(wrapper, *action))
            except Exception as refusal:
                fault = refusal
            if signal is not None:
                self.hide(failure, wait)
                if is_previewed and signal is not error:
                    preview.capture(failure)
                return _carrying(signal, wrapper, failure)
            if fault is None and not isinstance(action, Postpone):
                action = out_of_attempts(failure.rule)
        if fault is None and postpone is None and (wait := self.spare(failure)) is not None:
            failure.attempt = 0
            return await self.execute(failure, wait, wraps)
        if isinstance(action, Discard):
            outcomes.discard(failure)
            if self.is_run:  # the runner's hooks are given the original, and may log it
                mark(error, failure)
            await self.call_back(failure)
            signal = await result_of(run.discard(error))
            if is_previewed:
                preview.capture(failure)
            return None if signal is None else _carrying(signal, error, failure)
        with log_and_suppress("stopping the runner's retries"):
            signal = await result_of(run.stop(error))
        mark(error, failure)
        self.give_up(failure, fault)
        await self.call_back(failure)
        return error if signal is None else _carrying(signal, error, failure)

    def _would_be_an_event(self, error: BaseException) -> bool:
        with log_and_suppress("asking what Sentry would get"):
            name = self.run.integration
            is_heard = name is None or sdk.has_integration(name) or sdk.makes_events_of_logs()
            return is_heard and self.run.sdk_would_report(error)
        return False

    async def call_back(self, failure: Failure) -> None:
        if (callback := failure.rule.callback) is None:
            return
        with log_and_suppress(f"the callback of {failure.rule.decorator} on {failure.job}"):
            job = Job(failure.job, failure.id, failure.args, failure.kwargs, failure.attempt)
            if isinstance(result := callback(job, failure.error), Awaitable):
                await result if self.is_async else self.run.block_on(result)


def _carrying(signal: BaseException, cause: BaseException, failure: Failure) -> BaseException:
    if signal is not cause and signal is not failure.error:
        signal.__cause__ = cause  # so that the runner's own record shows the real traceback
    mark(signal, failure)
    return signal
