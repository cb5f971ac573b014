"""One call of a decorated function."""

from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from contextvars import Token
from typing import Any, NamedTuple

from .._base.coroutines import drive, throw
from .._base.log import log_and_suppress
from .failure import Failure, clock
from .function import DecoratedFunction, layers_of, rule_for, rules_of
from .marks import failure_of
from .scope import NO_FOLLOWERS, Ending, Scope, current, outward
from .supervision import Supervision, run_around
from .wrapper import unwrap_with_traceback, wrap


class Result(NamedTuple):
    """An error travels as a value, since a coroutine garbles `StopIteration`."""

    error: BaseException | None
    value: Any = None

    def deliver(self) -> Any:
        __tracebackhide__ = True
        return self.value if self.error is None else throw(self.error)


#: Deals with the failure of a call that is not a job's: a helper's, or one with no known runner.
type Recovery = Callable[[Call, Failure], Coroutine[Any, Any, Result]]


def wrapper_for(function: DecoratedFunction, recover: Recovery) -> Callable[..., Any]:
    """A success runs these lines and no others, which is why they are written for each kind of
    function. `__tracebackhide__` keeps our frames, and their arguments, out of Sentry's events."""
    original, gate = function.original, function.gate
    get, enter, reset = current.get, current.set, current.reset

    def call(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        outer: Any = get()
        if outer is not None and outer.starts_jobs:
            return outer.as_a_job(function)(*args, **kwargs)
        this = Call()
        this.function, this.outer, this.since = function, outer, clock.now
        this.is_over, this.followers = False, NO_FOLLOWERS
        token = enter(this)
        try:
            if gate is not None:
                gate(function, args, kwargs)
            result = original(*args, **kwargs)
        except BaseException as error:
            if (failure := this.raised(error, token, args, kwargs)) is None:
                raise
        else:
            this.is_over = True
            reset(token)
            if this.followers or function.follower or (outer is not None and outer.is_over):
                this.end(Ending(args, kwargs))
            return result
        return drive(this.settle(failure, recover)).deliver()

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        outer: Any = get()
        if outer is not None and outer.starts_jobs:
            return await outer.as_a_job(function)(*args, **kwargs)
        this = Call()
        this.function, this.outer, this.since = function, outer, clock.now
        this.is_over, this.followers = False, NO_FOLLOWERS
        token = enter(this)
        try:
            if gate is not None:
                gate(function, args, kwargs)
            result = await original(*args, **kwargs)
        except BaseException as error:
            if (failure := this.raised(error, token, args, kwargs)) is None:
                raise
        else:
            this.is_over = True
            reset(token)
            if this.followers or function.follower or (outer is not None and outer.is_over):
                this.end(Ending(args, kwargs))
            return result
        return (await this.settle(failure, recover)).deliver()

    return call_async if function.is_async else call


class Call(Scope):
    """It has no `__init__`, which would be a third of a successful call's cost."""

    __slots__ = ("function",)
    function: DecoratedFunction

    def has_rule_for(self, error: BaseException) -> bool:
        return rule_for(self.function.rules, error) is not None

    def raised(
        self,
        error: BaseException,
        token: Token[Scope | None],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
    ) -> Failure | None:
        """The failure that this is to the call's rules, or `None` if it passes through them."""
        self.is_over, function = True, self.function
        with suppress(ValueError):  # an abandoned coroutine ends in whichever context collects it
            current.reset(token)
        with log_and_suppress("matching an error"):
            if not self.is_spoken_for(error) and (rule := rule_for(function.rules, error)):
                failure = Failure(unwrap_with_traceback(error), function.name, rule, args, kwargs)
                failure.function, failure.follower = function, function.follower
                if (supervision := self.supervision) is not None:
                    failure.supervision, failure.id = supervision, supervision.run.id
                self.fail(failure, self.helpers_behind(error))
                return failure
        self.end(Ending(args, kwargs, error))
        return None

    def is_spoken_for(self, error: BaseException) -> bool:
        """Whether it is a nearer rule's failure already, or was raised by a gate."""
        below = failure_of(error, self.since)
        return below is not None and (
            not below.was_run or below.rule in rules_of(self.function.original)
        )

    async def settle(self, failure: Failure, recover: Recovery) -> Result:
        __tracebackhide__ = True
        if failure.supervision is None or not self.is_the_job():
            return await recover(self, failure)
        self.end(Ending(failure.args, failure.kwargs, failure.error, failure))
        with log_and_suppress("wrapping an error"):
            return Result(wrap(failure))  # its run decides, outside any other decorators
        return Result(failure.error)

    def end(self, ending: Ending) -> None:
        # Skip a scope that is over. If each task starts the next, the chain would grow for ever.
        if self.outer is not None and self.outer.is_over:
            self.outer = self.outer.outer
        if follower := self.function.follower:
            self.followed_by(follower)
        super().end(ending)

    @property
    def supervision(self) -> Supervision | None:
        return run_around(self.outer)

    def callers(self) -> list[Call]:
        """The calls around this one, less those that are only other layers of its function."""
        calls = (each for each in outward(self.outer) if isinstance(each, Call))
        return [call for call in calls if self.function not in layers_of(call.function.original)]

    def is_the_job(self) -> bool:
        """A job that calls itself is its own helper."""
        with log_and_suppress("looking for the job's function"):
            return (
                (supervision := self.supervision) is not None
                and self.function in layers_of(supervision.run.function)
                and all(call.function is not self.function for call in self.callers())
            )
        return False
