"""The runner where there is none: `retry_on` loops, and `transient` leaves it to the caller."""

import itertools
import time
from functools import cache
from typing import Any

lazy from tenacity import AsyncRetrying, Retrying

from .._base.coroutines import drive
from .._base.log import log, log_and_suppress
from .._classify.runners import Runner, runner_without_install
from .._core import outcomes
from .._core.call import Call, Result, wrapper_for
from .._core.decide import Retry, RunAgain
from .._core.executor import Executor
from .._core.failure import Failure, State
from .._core.marks import mark
from .._core.run import Run
from .._core.scope import Ending
from .._sentry import sdk
from .._settings import settings
from . import between_tries, unresolved


class TryAgain(Exception):
    """This runner's retry signal. Its argument is the wait."""


async def recover(call: Call, failure: Failure) -> Result:
    __tracebackhide__ = True
    numbers = itertools.count(1)

    async def settle(call: Call, failure: Failure) -> Result:
        error = await _InProcess(call, next(numbers)).settle(failure)
        if isinstance(error, TryAgain) and error.args[0]:
            between_tries.hold(numbers, failure)
        return Result(error)

    results = [await settle(call, failure)]
    if not isinstance(results[0].error, TryAgain):
        return results[0]
    once_more, is_exiting = wrapper_for(call.function, settle), False

    async def next_try() -> Result:
        __tracebackhide__ = True
        if results:
            return results.pop()
        between_tries.release(numbers)  # a try may go on for days, as a consumer's does
        try:
            value = once_more(*failure.args, **failure.kwargs)
            return Result(None, await value if call.function.is_async else value)
        except BaseException as error:
            return Result(error)

    try:
        if call.function.is_async:
            return await AsyncRetrying(retry=_goes_on, wait=_wait)(next_try)
        return Retrying(retry=_goes_on, wait=_wait, sleep=_sleep)(lambda: drive(next_try()))
    except SystemExit:  # during a wait, so from a signal handler. It stays held, to be reported.
        is_exiting = True
        raise
    finally:
        if not is_exiting:
            between_tries.release(numbers)


def _goes_on(state: Any) -> bool:
    return not state.outcome.failed and isinstance(state.outcome.result().error, TryAgain)


def _wait(state: Any) -> float:
    return 0.0 if settings.skip_waits else float(state.outcome.result().error.args[0])


def _sleep(seconds: float) -> None:
    if seconds:
        time.sleep(seconds)


class _Try(Run):
    def __init__(self, number: int) -> None:
        self._number = number

    def count(self) -> int:
        return self._number

    def retry(self, error: BaseException, wait: float, queue: str | None) -> BaseException:
        return TryAgain(wait)

    def leave(self, error: BaseException, ask: bool) -> BaseException | None:
        return error if ask else None


class _InProcess(Executor):
    def __init__(self, call: Call, number: int) -> None:
        self._call, self.run, self.is_async = call, _Try(number), call.function.is_async

    async def settle(self, failure: Failure) -> BaseException | None:
        """Return what the call should raise, if anything."""
        with log_and_suppress("handling a failure"):
            if failure.supervision is None and (runner := runner_without_install()):
                _warn(runner)
            error = await self.execute(failure)
            self._call.end(Ending(failure.args, failure.kwargs, failure.error, failure))
            return error
        mark(failure.error, None)  # when in doubt, report
        return failure.error

    def hide(self, failure: Failure, action: RunAgain) -> None:
        if isinstance(action, Retry):
            outcomes.hide(failure, action.wait)
            return
        has_caller = failure.supervision is not None or any(
            call.has_rule_for(failure.error) for call in self._call.callers()
        )
        unresolved.left_to_caller(failure, has_caller)
        runner = runner_without_install() if failure.state is State.LEFT_TO_CALLER else None
        if runner and not sdk.has_integration(runner.package):  # nobody would tell of a dead job
            unresolved.hold(failure)

    def give_up(self, failure: Failure, fault: BaseException | None, was_waiting: bool) -> None:
        if failure.supervision is None or failure.state is State.DEAD:
            unresolved.release(failure)
            outcomes.give_up(failure)
        else:  # its job may yet run again
            outcomes.exhaust(failure)
            unresolved.hold(failure)


@cache
def _warn(runner: Runner) -> None:
    log.warning(
        "A job is running under %s, whose retries we cannot see. Add to the worker's set-up: %s",
        runner.package,
        runner.set_up,
    )
