"""For a function that names an upstream: skips a job while that is down, and notes successes."""

from collections.abc import Callable
from typing import Any

from .._base.log import log_and_suppress
from .._classify.root_cause import root
from .._error.failure import Failure, UpstreamDownError
from .._error.marks import mark
from .._report.scope import current, run_around
from .._rules.rules import Rule
from .._upstreams.call import UpstreamCall
from .function import DecoratedFunction, rule_for


def gated(function: DecoratedFunction) -> Callable[..., Any]:
    original = function.original

    def call(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        uses = _enter(function, args, kwargs)
        try:
            result = original(*args, **kwargs)
        except Exception as error:
            _leave(function, uses, error)
            raise
        _leave(function, uses, None)
        return result

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        uses = _enter(function, args, kwargs)
        try:
            result = await original(*args, **kwargs)
        except Exception as error:
            _leave(function, uses, error)
            raise
        _leave(function, uses, None)
        return result

    return call_async if function.is_async else call


def _enter(function: DecoratedFunction, args: Any, kwargs: Any) -> dict[Rule, UpstreamCall]:
    __tracebackhide__ = True
    call: Any = current.get()
    call.uses = uses = function.upstream_calls(args, kwargs)
    supervision: Any = run_around(call.outer)
    if supervision:
        supervision.meets(uses.values())
    if supervision and supervision.run.can_postpone and call.is_the_job(supervision):
        for rule, use in uses.items():
            if not supervision.admits(use):
                error = UpstreamDownError(f"{use.name} is down or held")
                failure = Failure(error, function.name, rule, args, kwargs, supervision.run.id)
                failure.use, failure.is_upstreams_fault = use, True
                failure.function, failure.run, supervision.skipped = function, supervision, failure
                mark(error, failure)
                raise error
        supervision.skipped = None
    return uses


def _leave(
    function: DecoratedFunction, uses: dict[Rule, UpstreamCall], error: Exception | None
) -> None:
    with log_and_suppress("noting an upstream's answer"):
        if error is not None:
            # A 404 is an answer too. Any other error may have come before the upstream was called.
            answer = root(error)
            if not answer.status or answer.transient or rule_for(function.rules, error) in uses:
                return
        supervision: Any = run_around(current.get())
        for use in {use.name: use for use in uses.values()}.values():
            if supervision:
                supervision.was_answered(use)
            else:
                use.succeeded(None)
