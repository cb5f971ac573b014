"""Has a runner carry out the decision on a failure."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable

from .._base.coroutines import result_of
from .._base.log import log_and_suppress
from .._base.records import Job
from . import outcomes
from .decide import Discard, GiveUp, Postpone, Retry, RunAgain, decide
from .failure import Failure
from .marks import mark
from .run import Raises, Run
from .wrapper import wrap


class Executor(ABC):
    """There is one for a job's run, and one for a call that is not a job's. They differ in how sure
    they are of what follows, and so in how they record it."""

    run: Run
    is_async: bool

    @abstractmethod
    def hide(self, failure: Failure, action: RunAgain) -> None: ...

    @abstractmethod
    def give_up(self, failure: Failure, fault: BaseException | None, was_waiting: bool) -> None: ...

    def discard(self, failure: Failure) -> None:
        outcomes.discard(failure)

    async def execute(self, failure: Failure, wraps: bool = True) -> BaseException | None:
        """Return what the job should raise, if anything."""
        fault, was_waiting = None, False
        for action in await decide(failure, self.run):
            if isinstance(action, GiveUp):
                break
            if isinstance(action, Discard):
                self.discard(failure)
                await self.call_back(failure)
                signal = await result_of(self.run.discard(failure.error))
                return None if signal is None else _carrying(signal, failure.error, failure)
            was_waiting = isinstance(action, Postpone)
            error = wrap(failure, wait_of(action)) if wraps else failure.error
            try:
                signal = await result_of(self._ask_the_runner(action, error))
            except Exception as refusal:
                fault = refusal
                break
            if signal is not None:
                self.hide(failure, action)
                return _carrying(signal, error, failure)
        signal = None
        with log_and_suppress("stopping the runner's retries"):
            signal = await result_of(self.run.stop(failure.error))
        mark(failure.error, failure)
        self.give_up(failure, fault, was_waiting)
        await self.call_back(failure)
        return failure.error if signal is None else _carrying(signal, failure.error, failure)

    def _ask_the_runner(self, action: RunAgain, error: BaseException) -> Raises:
        if isinstance(action, Retry):
            return self.run.retry(error, action.wait, action.queue)
        if isinstance(action, Postpone):
            return self.run.postpone(error, action.wait)
        return self.run.leave(error, action.ask)

    async def call_back(self, failure: Failure) -> None:
        if (callback := failure.rule.callback) is None:
            return
        with log_and_suppress(f"the callback of {failure.rule.decorator} on {failure.job}"):
            job = Job(failure.job, failure.id, failure.args, failure.kwargs, failure.attempt)
            result = callback(job, failure.error)
            if isinstance(result, Awaitable) and self.is_async:
                await result
            elif isinstance(result, Awaitable):
                self.run.block_on(result)


def wait_of(action: RunAgain) -> float | None:
    return action.wait if isinstance(action, (Retry, Postpone)) else None


def _carrying(signal: BaseException, cause: BaseException, failure: Failure) -> BaseException:
    if signal is not cause and signal is not failure.error:
        signal.__cause__ = cause  # so that the runner's own record shows the real traceback
    mark(signal, failure)
    return signal
