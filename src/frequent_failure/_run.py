"""One run of a job under a runner: where a decision meets an adapter."""

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from . import _outcomes, _sdk
from ._coroutines import Blocker, block_on, drive, throw
from ._error import FrequentFailureError, unwrap, wrap
from ._failure import ANY_TRANSIENT, Failure, clock, failures_of
from ._guard import Guard, rules_of
from ._log import Shield
from ._plugins import is_control_flow
from ._policy import Action, decide
from ._safety_net import Watch

#: The `Run` in progress, or the loop of an `attempt` block. The fast path reads `adopts` and
#: `watches` on either. A loop is always `over`, since it is no run itself.
current: ContextVar[Any] = ContextVar("frequent_failure", default=None)


def live_run() -> "Run | None":
    run = current.get()
    # A task that a job started keeps the job's context, and may outlive it.
    return None if run is None or run.over else run


class Run(ABC):
    """An adapter's view of one run of one job. `docs/adapters.md` walks through an example.

    Its methods are coroutines, so that one protocol serves every runner. Those for a runner with
    no event loop simply never await.
    """

    #: The process ends with the run, so a report must be sent before that.
    short_lived = False
    adopts = over = False
    #: The helpers that have failed in this run. Most runs have none, and share this empty one.
    watches: Mapping[Guard, Watch] = MappingProxyType({})
    _hidden: Failure | None = None
    _moot = False

    def __init__(
        self,
        function: object,
        name: str,
        id: str | None,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
    ) -> None:
        self._function = function
        self.name, self.id, self.args, self.kwargs = name, id, args, kwargs
        self._since = clock.now

    @abstractmethod
    async def count(self) -> int:
        """Which run of the job this is, from 1. Called once, if it fails."""

    @abstractmethod
    async def retry(
        self, error: FrequentFailureError, wait: float, queue: str | None
    ) -> BaseException | None:
        """Run the job again in `wait` seconds, whatever the runner's budget.

        Return what the job should raise, or `None` if it cannot be run again.
        """

    @abstractmethod
    async def leave(self, error: FrequentFailureError, ask: bool) -> BaseException | None:
        """Let the runner retry on its own terms. One that retries only when asked does if `ask`.

        Return what the job should raise, or `None` if no retry follows.
        """

    async def stop(self, error: BaseException) -> None:  # noqa: B027
        """See that the runner does not retry when the job raises `error`."""

    async def discard(self, error: BaseException) -> BaseException | None:
        """End the job and what is chained after it. Return what it should raise, if anything."""
        return None

    def block_on(self, awaitable: Awaitable[Any]) -> None:
        """Run an async callback for a job that is not a coroutine."""
        block_on(awaitable)

    @property
    def function(self) -> object:
        """The job's function, whose rules are the job's own. It is asked for only on a failure."""
        return self._function

    # The rest is the same for every runner.

    def watch(self, guard: Guard) -> Watch:
        if guard not in self.watches:
            self.watches = {**self.watches, guard: Watch(guard.signature, in_run=True)}
        return self.watches[guard]

    def __enter__(self) -> None:
        self._outer = current.get()
        current.set(self)

    def __exit__(self, *_: object) -> None:
        current.set(self._outer)
        self.over = True
        for watch in self.watches.values() if self.watches else ():
            with Shield("reporting held failures"):
                if not self._moot:
                    watch.close(flush=self.short_lived)
            watch.clear()
            watch.in_run = False  # for a failure that outlives the run

    def takes(self, raised: BaseException) -> bool:
        """Whether this is a failure that a rule has listed."""
        return bool(failures_of(raised, self._since))

    async def settle(self, raised: BaseException, block: Blocker = None) -> BaseException | None:
        """Deal with whatever the job raised, and return what it should raise instead."""
        with Shield("handling a failure"):
            if self.takes(raised):
                return await self._carry_out(await self._own(raised), block)
            if is_control_flow(type(raised)):
                self._moot = True
            elif rules_of(self.function):
                await self.count()
            return raised
        return unwrap(raised)

    def retry_was_lost(self, fault: BaseException) -> bool:
        """For a runner that publishes the retry after the job has raised, and failed to.

        Reports the failure that was hidden for that retry, and returns whether there was one.
        """
        failure, self._hidden = self._hidden, None
        if failure is not None:
            failure.mark(fault)  # the runner logs that too, and one event is enough
            drive(self._give_up(failure, self.block_on, fault))
        return failure is not None

    async def _own(self, raised: BaseException) -> Failure:
        """The failure as the job's, whether its own rule listed it or a helper's did."""
        inner = failures_of(raised, self._since)
        rule = inner[0].rule
        if rule not in rules_of(self.function):
            rule = replace(ANY_TRANSIENT, report_after=rule.report_after)
        failure = Failure(unwrap(raised), self.name, rule, self.args, self.kwargs, self.id)
        for earlier in inner:
            failure.take_over(earlier)
            earlier.settled = True
        failure.mark(failure.error)
        with Shield("counting the job's runs"):
            failure.attempt = await self.count()
        return failure

    async def _carry_out(self, failure: Failure, block: Blocker) -> BaseException | None:
        action = decide(failure.rule, failure.attempt, spent=failure.spent)
        if action is Action.DISCARD:
            signal = await self.discard(failure.error)
            _outcomes.discard(failure)
            await _outcomes.call_back(failure, block)
            return _carrying(signal, failure.error, failure)
        wait = failure.wait() if action is Action.RETRY else None
        wrapper, signal, fault = wrap(failure, wait), None, None
        try:
            if wait is not None:
                signal = await self.retry(wrapper, wait, failure.rule.queue)
            elif action is not Action.GIVE_UP:
                signal = await self.leave(wrapper, ask=action is Action.ASK)
        except Exception as error:
            fault = error
        if signal is None:
            with Shield("stopping the runner's retries"):
                await self.stop(failure.error)
            await self._give_up(failure, block, fault)
            return failure.error
        self._hidden, self._moot = failure, True
        _outcomes.hide(failure, wait)
        if self.short_lived and failure.reported:
            _sdk.flush()
        return _carrying(signal, wrapper, failure)

    async def _give_up(self, failure: Failure, block: Blocker, fault: BaseException | None) -> None:
        _outcomes.give_up(failure, fault, handled=False)
        await _outcomes.call_back(failure, block)
        if self.short_lived:
            _sdk.flush()


def _carrying(
    signal: BaseException | None, cause: BaseException, failure: Failure
) -> BaseException | None:
    if signal is not None and signal is not cause:
        signal.__cause__ = cause  # so that the runner's own record shows the real traceback
        failure.mark(signal)
    return signal


def supervise(function: Callable[..., Any], start: Callable[..., Run | None]) -> Callable[..., Any]:
    """Wrap what a runner calls to run a job. `start` gets the same arguments, and returns the
    `Run`, or `None` for a direct call that the runner has no part in."""

    def job(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if (run := start(*args, **kwargs)) is None:
            return function(*args, **kwargs)
        with run:
            try:
                return function(*args, **kwargs)
            except Exception as raised:
                if (error := drive(run.settle(raised, run.block_on))) is raised:
                    raise
        return None if error is None else throw(error)

    async def job_async(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if (run := start(*args, **kwargs)) is None:
            return await function(*args, **kwargs)
        with run:
            try:
                return await function(*args, **kwargs)
            except Exception as raised:
                if (error := await run.settle(raised)) is raised:
                    raise
        return None if error is None else throw(error)

    supervised = job_async if inspect.iscoroutinefunction(function) else job
    functools.update_wrapper(supervised, function)
    vars(supervised).pop("__signature__", None)  # a bound method's would bring `self` back
    return supervised
