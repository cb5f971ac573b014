"""One call of a decorated function, and what happens in process when it fails."""

from contextlib import suppress
from contextvars import Token
from functools import cache
from typing import Any

from .._base.log import log, log_and_suppress
from .._classify.runners import Runner, runner_without_install
from .._error.failure import UNDECIDED, Failure, State, UpstreamDownError, clock
from .._error.marks import failure_of, mark
from .._error.wrapper import wrap
from .._report import deferred, outcomes, safety_net
from .._report.scope import Scope, current, outward, run_around
from .._rules.rules import Rule
from .._sentry import sdk
from .._upstreams.call import UpstreamCall
from .._upstreams.ids import id_of_a_plain_call
from .executor import Executor
from .function import DecoratedFunction, layers_of, rule_for, rules_of
from .run import Run
from .supervision import Supervision


class TryAgain(Exception):
    """The in-process runner's retry signal. Its argument is the wait."""


class _InProcess(Run):
    """The runner where there is none: `retry_on` loops, and `transient` leaves it to the caller."""

    def count(self) -> int:
        return 1

    def retry(self, error: BaseException, wait: float, queue: str | None) -> BaseException:
        return TryAgain(wait)

    def leave(self, error: BaseException, ask: bool) -> BaseException | None:
        return error if ask else None


class Call(Executor):
    """It has no `__init__`, which would be a third of a successful call's cost."""

    __slots__ = ("function", "uses")
    function: DecoratedFunction
    #: Set by the gate, if the function has one.
    uses: dict[Rule, UpstreamCall]
    run = _InProcess(None, "", None, (), {})

    @property
    def is_async(self) -> bool:  # type: ignore[override]
        return self.function.is_async

    def again(self) -> Call:
        call = Call()
        call.function, call.outer, call.since = self.function, self.outer, clock.now
        call.over = False
        return call

    def lists(self, error: BaseException) -> bool:
        return rule_for(self.function.rules, error) is not None

    def succeeded(self, args: tuple[Any, ...], kwargs: Any) -> None:
        self._shorten_chain()
        with log_and_suppress("noting a success"):
            deferred.finish(self)
            safety_net.succeeded(self.function, run_around(self.outer), args, kwargs)

    def failed(
        self, token: Token[Scope | None], raised: BaseException, args: tuple[Any, ...], kwargs: Any
    ) -> Failure | None:
        """The failure that `raised` is to this call's rules, or `None` if they do not list it."""
        self.over = True
        self._shorten_chain()
        with suppress(ValueError):  # an abandoned coroutine ends in whichever context collects it
            current.reset(token)
        function = self.function
        with log_and_suppress("matching an error"):
            below = failure_of(raised, self.since)
            is_taken = below and below.rule in rules_of(function.original)  # by a nearer rule
            is_taken = is_taken or isinstance(raised, UpstreamDownError)
            if not is_taken and (rule := rule_for(function.rules, raised)) is not None:
                failure = self.failure_for(raised, function.name, rule, args, kwargs)
                failure.function, failure.run = function, run_around(self.outer)
                failure.id = failure.run and failure.run.run.id
                self._tell_the_upstream(failure)
                return failure
            if not is_taken and any(rule.upstream for rule in function.rules):
                self._count_if_unsafe(raised, args, kwargs)
        deferred.finish(self, raised)
        return None

    def _tell_the_upstream(self, failure: Failure) -> None:
        rule = failure.rule
        # A helper that names an upstream has said where this failure came from.
        if rule.upstream and not failure.use and (use := self.uses.get(rule)):
            with log_and_suppress("noting an upstream's failure"):
                id = failure.id or id_of_a_plain_call(failure.job, failure.args, failure.kwargs)
                failure.use = use
                if failure.run:
                    failure.run.was_refused(use)
                failure.is_upstreams_fault = use.failed(failure, str(id))

    def _count_if_unsafe(self, error: BaseException, args: tuple[Any, ...], kwargs: Any) -> None:
        """Under `not_sent` a timeout is no failure of ours, but it is one of the upstream's."""
        if rule := next((each for each in self.uses if each.leaves_out_as_unsafe(error)), None):
            failure = Failure(error, self.function.name, rule, args, kwargs)
            failure.run = run_around(self.outer)
            failure.id = failure.run and failure.run.run.id
            self._tell_the_upstream(failure)

    async def settle(self, failure: Failure) -> BaseException | None:
        """Return what the call should raise, if anything."""
        with log_and_suppress("handling a failure"):
            if self.is_the_job(failure.run):
                error: BaseException | None = wrap(failure)  # its run decides, outside decorators
            else:
                if failure.run is None and (runner := runner_without_install()):
                    _warn(runner)
                error = await self.execute(failure)
            if failure.was_captured and failure.state in UNDECIDED:
                safety_net.hold(failure)
            deferred.finish(self, failure.error, failure)
            if failure.state is State.DISCARDED:
                self.succeeded(failure.args, failure.kwargs)
            return error
        mark(failure.error, None)  # when in doubt, report
        return failure.error

    def hide(self, failure: Failure, wait: float | None) -> None:
        if wait is not None:
            outcomes.hide(failure, wait)
            return
        has_caller = failure.run is not None or any(
            call.lists(failure.error) for call in self._callers()
        )
        safety_net.failed(failure, has_caller)
        runner = runner_without_install() if failure.state is State.LEFT_TO_CALLER else None
        if runner and not sdk.has_integration(runner.package):  # nobody would tell of a dead job
            safety_net.hold(failure)

    def give_up(self, failure: Failure, fault: BaseException | None) -> None:
        if failure.run is None or failure.state is State.DEAD:
            safety_net.release(failure)
            outcomes.give_up(failure)
        else:
            outcomes.exhaust(failure)
            safety_net.hold(failure)

    def _shorten_chain(self) -> None:
        """Or tasks that each start the next would keep every one of their calls alive."""
        if self.outer is not None and self.outer.over:
            self.outer = self.outer.outer

    def _callers(self) -> list[Call]:
        """The calls around this one, less those that are only other layers of its function."""
        calls = (each for each in outward(self.outer) if isinstance(each, Call))
        return [call for call in calls if self.function not in layers_of(call.function.original)]

    def is_the_job(self, supervision: Supervision | None) -> bool:
        """A job that calls itself is its own helper."""
        return (
            supervision is not None
            and self.function in layers_of(supervision.run.function)
            and all(call.function is not self.function for call in self._callers())
        )


@cache
def _warn(runner: Runner) -> None:
    log.warning(
        "A job is running under %s, whose retries we cannot see. Add to the worker's set-up: %s",
        runner.package,
        runner.set_up,
    )
