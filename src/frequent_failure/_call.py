"""One call of a decorated function: the fast path, and what happens in process when it fails."""

import inspect
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _outcomes
from ._chains import callers
from ._coroutines import block_on, drive, throw
from ._error import wrap
from ._failure import Failure, clock
from ._forgotten import find_runner, without_install
from ._guard import Guard, guards_of
from ._log import Shield
from ._policy import Action, decide
from ._run import Run, current, live_run
from ._settings import settings


def wrapper_for(guard: Guard) -> Callable[..., Any]:
    """Success runs these few lines and nothing else, which is why they are written out twice.

    `__tracebackhide__` keeps our frames, and the arguments in them, out of Sentry's events.
    """
    function, watch, in_charge = guard.function, guard.watch, current.get

    def call(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        runner, since = in_charge(), clock.now
        if runner is not None and runner.adopts:
            return runner.adopt(guard)(*args, **kwargs)
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            if (failure := guard.match(error, since, args, kwargs)) is None:
                raise
        else:
            if watch.busy or (runner is not None and runner.watches):
                _succeeded(guard, args, kwargs)
            return result
        return drive(_Call(guard, failure).recover()).deliver()

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        runner, since = in_charge(), clock.now
        if runner is not None and runner.adopts:
            return await runner.adopt(guard)(*args, **kwargs)
        try:
            result = await function(*args, **kwargs)
        except Exception as error:
            if (failure := guard.match(error, since, args, kwargs)) is None:
                raise
        else:
            if watch.busy or (runner is not None and runner.watches):
                _succeeded(guard, args, kwargs)
            return result
        return (await _Call(guard, failure).recover()).deliver()

    return call_async if guard.is_async else call


def _succeeded(guard: Guard, args: tuple[Any, ...], kwargs: Any) -> None:
    run = live_run()
    for watch in (guard.watch, run and run.watches.get(guard)):
        if watch and watch.busy:
            with Shield("noting a success"):
                watch.succeeded(args, kwargs)


class _Step(NamedTuple):
    """How a try ended: with a value, an error to raise, or a wait before the next."""

    value: Any = None
    error: BaseException | None = None
    wait: float | None = None

    def deliver(self) -> Any:
        __tracebackhide__ = True
        if self.error is not None:
            throw(self.error)
        return self.value


class _Call:
    def __init__(self, guard: Guard, failure: Failure) -> None:
        self._guard = guard
        self._failure = failure
        self._block = None if guard.is_async else block_on

    async def recover(self) -> _Step:
        __tracebackhide__ = True
        run = live_run()
        if run is not None and self._is_the_job(run):
            return self._hand_over(run)
        if run is None and self._failure.rule.verb != "transient":
            find_runner(self._failure)  # for its warning: these rules carry on in process
        steps = [await self._judge()]
        if steps[0].wait is None:
            return steps[0]

        from tenacity import AsyncRetrying, Retrying

        async def step() -> _Step:
            return steps.pop() if steps else await self._try_again()

        if self._block:
            return Retrying(retry=_goes_on, wait=_wait, sleep=_sleep)(lambda: drive(step()))
        return await AsyncRetrying(retry=_goes_on, wait=_wait)(step)

    def _is_the_job(self, run: Run) -> bool:
        """A job that calls itself is its own helper."""
        if self._guard not in guards_of(run.function):
            return False
        code = getattr(inspect.unwrap(self._guard.function), "__code__", None)
        return not any(frame.f_code is code for frame in callers())

    def _has_a_caller_that_lists(self, error: BaseException) -> bool:
        guards = (
            frame.f_locals["guard"]
            for frame in callers()
            if frame.f_globals is globals() and frame.f_code.co_name in ("call", "call_async")
        )
        next(guards)  # this call
        return any(
            guard.rule_for(error) and self._guard not in guards_of(guard.function)
            for guard in guards
        )

    def _hand_over(self, run: Run) -> _Step:
        """Leave the decision to the runner's adapter, outside any other decorators."""
        failure = self._failure
        failure.watch = run.watch(self._guard)
        if failure.rule.verb == "transient" and run.function is not self._guard.wrapper:
            return _Step(error=wrap(failure))  # they see what they would in a plain call
        if type(failure.error) is TimeoutError:
            return _Step(error=wrap(failure))  # asyncio would copy it between threads, unmarked
        failure.mark(failure.error)
        return _Step(error=failure.error)

    async def _try_again(self) -> _Step:
        __tracebackhide__ = True
        guard, last, since = self._guard, self._failure, clock.now
        args, kwargs = last.args, dict(last.kwargs)
        try:
            result = guard.function(*args, **kwargs)
            if guard.is_async:
                result = await result
        except Exception as error:
            if (failure := guard.match(error, since, args, kwargs)) is None:
                return _Step(error=error)
        else:
            _succeeded(guard, args, kwargs)
            return _Step(result)
        failure.attempt = last.attempt + 1
        self._failure = failure
        return await self._judge()

    async def _judge(self) -> _Step:
        failure, run = self._failure, live_run()
        watch = failure.watch = self._guard.watch if run is None else run.watch(self._guard)
        with Shield("handling a failure"):
            action = decide(failure.rule, failure.attempt, spent=failure.spent)
            if action is Action.RETRY:
                wait = failure.wait()
                _outcomes.hide(failure, wait)
                return _Step(wait=wait)
            if action is Action.ASK:
                if run is None and (error := without_install(failure)) is not None:
                    return _Step(error=error)
                watch.failed(failure, bool(run) or self._has_a_caller_that_lists(failure.error))
                return _Step(error=wrap(failure))
            if action is Action.DISCARD:
                _outcomes.discard(failure)
                _succeeded(self._guard, failure.args, failure.kwargs)
                await _outcomes.call_back(failure, self._block)
                return _Step()
            failure.spent = True
            failure.mark(failure.error)
            if run is None:
                _outcomes.give_up(failure)
            else:
                watch.hold(failure)  # the job may yet be run again
            await _outcomes.call_back(failure, self._block)
        return _Step(error=failure.error)


def _goes_on(state: Any) -> bool:
    return not state.outcome.failed and state.outcome.result().wait is not None


def _wait(state: Any) -> float:
    return 0.0 if settings.skip_waits else float(state.outcome.result().wait)


def _sleep(seconds: float) -> None:
    if seconds:
        time.sleep(seconds)
