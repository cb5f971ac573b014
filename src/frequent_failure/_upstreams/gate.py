"""For a function that names an upstream: skips a job while that is down, and tells the upstream
how each call went."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, cast

from .._base.log import log_and_suppress
from .._classify.matchers import ErrorList, network, not_sent
from .._classify.root_cause import root
from .._core import outcomes
from .._core.call import Call
from .._core.failure import Failure, State
from .._core.function import DecoratedFunction, layers_of, rule_for
from .._core.marks import mark
from .._core.rules import Rule
from .._core.run import Run
from .._core.scope import Ending, Follower, Scope, current
from .._core.supervision import Supervision
from .._safety_net import unresolved
from .._sentry.reports import Report
from .call import UpstreamCall
from .ids import id_of_a_plain_call
from .upstream import MAX_NAME, Upstream
from .waking import Waker

_NETWORK = ErrorList(network)


class UpstreamDownError(Exception):
    """Carries a job that was not run out to its runner. Decorators clean up as for any failure."""

    __module__ = "frequent_failure"


class Gate(dict[Rule, Upstream]):
    """The upstream of each rule of a function that names one."""

    def calls(
        self, function: DecoratedFunction, args: tuple[Any, ...] | None, kwargs: Mapping[str, Any]
    ) -> dict[Rule, UpstreamCall]:
        return {
            rule: UpstreamCall(*named, function.name[:MAX_NAME])
            for rule, upstream in self.items()
            if (named := upstream.resolve(args, kwargs))
        }

    def __call__(
        self, function: DecoratedFunction, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> None:
        __tracebackhide__ = True
        call = cast(Call, current.get())
        call.followed_by(_OfACall).calls = calls = self.calls(function, args, kwargs)
        if (supervision := call.supervision) is None:
            return
        of_the_run, run = supervision.followed_by(_OfARun), supervision.run
        of_the_run.met |= {each.name: each for each in calls.values()}
        if not (run.can_postpone and call.is_the_job()):
            return
        for rule, each in calls.items():
            if not of_the_run.admits(each):
                error = UpstreamDownError(f"{each.name} is down or held")
                failure = Failure(error, function.name, rule, args, kwargs, run.id, was_run=False)
                failure.upstream = _Failed(each, is_down=True, has_gate=True)
                failure.function, failure.supervision, of_the_run.skipped = (
                    function,
                    supervision,
                    failure,
                )
                mark(error, failure)
                raise error
        of_the_run.skipped = None


def upstream_calls(
    function: object, args: tuple[Any, ...] | None, kwargs: Mapping[str, Any]
) -> list[UpstreamCall]:
    """Those that a job would have made, had it run."""
    return [
        each
        for layer in layers_of(function)
        if isinstance(layer.gate, Gate)
        for each in layer.gate.calls(layer, args, kwargs).values()
    ]


class _Failed(NamedTuple):
    """The `FailedUpstream` that `decide` asks."""

    call: UpstreamCall
    is_down: bool
    #: The job asks leave before it runs, and does not call the upstream to find out.
    has_gate: bool

    @property
    def name(self) -> str:
        return self.call.name

    def wait(self, failure: Failure, run: Run) -> float:
        can_wake = run.can_wake and Waker.reads_this_ledger()
        wait, run.held_for = self.call.postpone(failure, self.has_gate, can_wake)
        return wait

    def spare(self, failure: Failure) -> float | None:
        with log_and_suppress("judging whose fault a failure is"):
            return self.call.spare(failure)
        return None


class _OfACall(Follower):
    calls: Mapping[Rule, UpstreamCall] = frozendict()

    def failed(self, scope: Scope, failure: Failure, helpers: list[Failure]) -> None:
        # A helper that names an upstream has said where this failure came from.
        if failure.upstream is None and (call := self.calls.get(failure.rule)):
            has_gate = False
            if failure.supervision is not None:
                of_the_run = failure.supervision.followed_by(_OfARun)
                of_the_run.answered.pop(call.name, None)
                has_gate = call.name in of_the_run.asked
            id = failure.id or id_of_a_plain_call(failure.job, failure.args, failure.kwargs)
            failure.upstream = _Failed(call, False, has_gate)  # in case the next line fails
            failure.upstream = _Failed(call, call.failed(failure, str(id)), has_gate)

    def ended(self, scope: Scope, ending: Ending) -> None:
        call, error = cast(Call, scope), ending.raised
        if error is None or self._is_an_answer(call, error):
            for each in {each.name: each for each in self.calls.values()}.values():
                if supervision := call.supervision:
                    supervision.followed_by(_OfARun).answered[each.name] = each
                else:
                    each.succeeded(None)
        elif ending.failure is None and not call.is_spoken_for(error):
            self._count_if_unsafe(call, error, ending)

    def _is_an_answer(self, call: Call, error: BaseException) -> bool:
        """A 404 is an answer too. Any other error may have come before the upstream was called."""
        answer = root(error)
        if not answer.status or answer.transient:
            return False
        return rule_for(call.function.rules, error) not in self.calls

    def _count_if_unsafe(self, call: Call, error: BaseException, ending: Ending) -> None:
        """Under `not_sent` a timeout is no failure of ours, but it is one of the upstream's."""
        for rule in self.calls:
            if rule.on.has(not_sent) and replace(rule, on=_NETWORK).matches(error):
                failure = Failure(error, call.function.name, rule, ending.args, ending.kwargs)
                if supervision := call.supervision:
                    failure.supervision, failure.id = supervision, supervision.run.id
                self.failed(call, failure, [])
                return


class _OfARun(Follower):
    def __init__(self) -> None:
        self.met: dict[str, UpstreamCall] = {}
        self.asked: dict[str, bool] = {}
        #: These count once the run is over, since a later call to the same upstream may fail.
        self.answered: dict[str, UpstreamCall] = {}
        #: What the gate raised in place of running the job.
        self.skipped: Failure | None = None

    def admits(self, call: UpstreamCall) -> bool:
        """Asked once for each name, or one rule would take the probe and the next refuse it."""
        if call.name not in self.asked:
            with log_and_suppress("asking after an upstream"):
                self.asked[call.name] = call.admits()
        return self.asked.get(call.name, True)

    def ended(self, scope: Scope, ending: Ending) -> None:
        if self.skipped and self.skipped.state is State.OPEN:
            why = "was not run while its upstream was down, and a decorator kept it from waiting"
            unresolved.release(self.skipped)
            outcomes.end(self.skipped, Report("gave_up", why))
        run, failure = cast(Supervision, scope).run, ending.failure
        for call in list(self.answered.values()):
            call.succeeded(run.id)
        for name, call in list(self.met.items()):
            own = (
                failure if failure and failure.upstream and failure.upstream.name == name else None
            )
            if own and own.state is State.HIDDEN and own.attempt == 1 and run.can_postpone:
                call.start_afresh(str(run.id))
            if not (own and own.state is State.POSTPONED):
                call.has_ended(run.id)
