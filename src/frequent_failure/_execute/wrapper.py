"""What a decorator puts around a function: the fast path, and the loop for retries in process."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

lazy from tenacity import AsyncRetrying, Retrying

from .._base.coroutines import drive, throw
from .._error.failure import Failure, clock
from .._report.deferred import waiting
from .._report.safety_net import unresolved
from .._report.scope import current
from .._report.settings import settings
from .call import Call, TryAgain
from .function import DecoratedFunction
from .gate import gated


def wrapper_for(function: DecoratedFunction) -> Callable[..., Any]:
    """Success runs these few lines and nothing else, which is why they are written out twice.

    `__tracebackhide__` keeps our frames, and the arguments in them, out of Sentry's events.
    """
    names_upstream = any(rule.upstream for rule in function.rules)
    original = function.gated = gated(function) if names_upstream else function.original
    get, enter, leave = current.get, current.set, current.reset

    def call(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        outer: Any = get()
        if outer is not None and outer.adopts:
            return outer.adopt(function)(*args, **kwargs)
        this = Call()
        this.function, this.outer = function, outer
        this.since, this.over = clock.now, False
        token = enter(this)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            if (failure := this.failed(token, error, args, kwargs)) is None:
                raise
        else:
            this.over = True
            leave(token)
            if function in unresolved or waiting or (outer is not None and outer.over):
                this.succeeded(args, kwargs)
            return result
        return drive(_recover(this, failure)).deliver()

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        outer: Any = get()
        if outer is not None and outer.adopts:
            return await outer.adopt(function)(*args, **kwargs)
        this = Call()
        this.function, this.outer = function, outer
        this.since, this.over = clock.now, False
        token = enter(this)
        try:
            result = await original(*args, **kwargs)
        except BaseException as error:
            if (failure := this.failed(token, error, args, kwargs)) is None:
                raise
        else:
            this.over = True
            leave(token)
            if function in unresolved or waiting or (outer is not None and outer.over):
                this.succeeded(args, kwargs)
            return result
        return (await _recover(this, failure)).deliver()

    return call_async if function.is_async else call


class _Ending(NamedTuple):
    """How a try ended. An error travels as a value, since a coroutine garbles `StopIteration`."""

    error: BaseException | None
    value: Any = None

    def deliver(self) -> Any:
        __tracebackhide__ = True
        return self.value if self.error is None else throw(self.error)


async def _recover(call: Call, failure: Failure) -> _Ending:
    __tracebackhide__ = True
    endings = [_Ending(await call.settle(failure))]
    if not isinstance(endings[0].error, TryAgain):
        return endings[0]

    async def next_try() -> _Ending:
        __tracebackhide__ = True
        nonlocal call, failure
        if endings:
            return endings.pop()
        call, args, kwargs = call.again(), failure.args, dict(failure.kwargs)
        token = current.set(call)
        try:
            result = call.function.gated(*args, **kwargs)
            result = await result if call.is_async else result
        except BaseException as error:
            if (latest := call.failed(token, error, args, kwargs)) is None:
                return _Ending(error)
        else:
            call.over = True
            current.reset(token)
            call.succeeded(args, kwargs)
            return _Ending(None, result)
        latest.attempt, failure = failure.attempt + 1, latest
        return _Ending(await call.settle(failure))

    if call.is_async:
        return await AsyncRetrying(retry=_goes_on, wait=_wait)(next_try)
    return Retrying(retry=_goes_on, wait=_wait, sleep=_sleep)(lambda: drive(next_try()))


def _goes_on(state: Any) -> bool:
    return not state.outcome.failed and isinstance(state.outcome.result().error, TryAgain)


def _wait(state: Any) -> float:
    return 0.0 if settings.skip_waits else float(state.outcome.result().error.args[0])


def _sleep(seconds: float) -> None:
    if seconds:
        time.sleep(seconds)
