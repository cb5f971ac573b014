"""`transient`, `retry_on` and `discard_on`."""

import functools
import inspect
import linecache
import re
import sys
from collections.abc import Callable, Coroutine
from typing import Any, Literal, Protocol, overload

from ._base.records import Duration
from ._classify.matchers import ErrorList, Errors, http_status, network
from ._classify.runners import runner_that_made
from ._core.call import wrapper_for
from ._core.function import ATTRIBUTE, DecoratedFunction
from ._core.rules import REPORT_AFTER, Callback, DiscardOn, Predicate, RetryOn, Rule, Transient
from ._core.waits import WAIT, Backoff, Wait
from ._safety_net.in_process import recover
from ._sentry import sdk
from ._settings import settings
from ._upstreams.gate import Gate
from ._upstreams.upstream import Upstream

Named = str | Callable[..., str | Upstream | None] | Upstream | None


class Decorator(Protocol):
    def __call__[F: Callable[..., Any]](self, function: F, /) -> F: ...


class Discarder(Protocol):
    @overload
    def __call__[**P, R](
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Callable[P, Coroutine[Any, Any, R | None]]: ...
    @overload
    def __call__[**P, R](self, function: Callable[P, R], /) -> Callable[P, R | None]: ...


@overload
def transient(
    *on: Errors,
    when: Predicate | None = ...,
    unless: Errors = ...,
    report_after: int | None = ...,
    upstream: Named = ...,
) -> Decorator: ...
@overload
def transient[F: Callable[..., Any]](function: F, /) -> F: ...
def transient(
    *on: Any,
    when: Predicate | None = None,
    unless: Errors = (),
    report_after: int | None = REPORT_AFTER,
    upstream: Named = None,
) -> Any:
    """Keep these errors out of Sentry while the job's runner, or its caller, retries it.

        @transient(requests.ConnectionError, requests.Timeout)
        def fetch_picture(user_id): ...

    With no errors listed it takes `network`. On Celery and arq it asks for the retry, so the job
    must be safe to run twice.
    """
    _refuse_a_function(transient, locals())
    return _declare(Transient, on, unless, upstream, when=when, report_after=report_after)


@overload
def retry_on(
    *on: Errors,
    attempts: int | None = ...,
    wait: Wait = ...,
    jitter: float = ...,
    max_wait: Duration | None = ...,
    queue: str | None = ...,
    on_give_up: Callback | None = ...,
    when: Predicate | None = ...,
    unless: Errors = ...,
    report_after: int | None = ...,
    upstream: Named = ...,
    then: Literal["report"] = ...,
) -> Decorator: ...
@overload
def retry_on(
    *on: Errors,
    attempts: int | None = ...,
    wait: Wait = ...,
    jitter: float = ...,
    max_wait: Duration | None = ...,
    queue: str | None = ...,
    on_give_up: Callback | None = ...,
    when: Predicate | None = ...,
    unless: Errors = ...,
    report_after: int | None = ...,
    upstream: Named = ...,
    then: Literal["discard"],
) -> Discarder: ...
@overload
def retry_on[F: Callable[..., Any]](function: F, /) -> F: ...
def retry_on(
    *on: Any,
    attempts: int | None = 5,
    wait: Wait = WAIT,
    jitter: float = 0.15,
    max_wait: Duration | None = None,
    queue: str | None = None,
    on_give_up: Callback | None = None,
    when: Predicate | None = None,
    unless: Errors = (),
    report_after: int | None = REPORT_AFTER,
    upstream: Named = None,
    then: str = "report",
) -> Any:
    """Run the job again on these errors, quietly, up to `attempts` runs in all.

        @retry_on(network, attempts=10, wait="exponentially_longer")
        def deliver(article_id): ...

    An installed runner schedules the retries. Otherwise they happen in process. With `upstream`,
    the job waits out an outage, and may be called more often than that.
    """
    _refuse_a_function(retry_on, locals())
    return _declare(
        RetryOn,
        on,
        unless,
        upstream,
        when=when,
        report_after=report_after,
        attempts=attempts,
        backoff=Backoff(wait, jitter, max_wait),
        queue=queue.strip() if isinstance(queue, str) else queue,
        callback=on_give_up,
        then=str(then).strip().lower(),
    )


def discard_on(
    *on: Errors,
    on_discard: Callback | None = None,
    when: Predicate | None = None,
    unless: Errors = (),
) -> Discarder:
    """End the job on these errors, with a log line and no event. A plain call returns `None`.

    @discard_on(Article.DoesNotExist, http_status(404, 410))
    def deliver(article_id): ...
    """
    if not on or _is_bare(on):
        raise TypeError("discard_on needs the errors to discard: @discard_on(http_status(404))")
    discarder: Discarder = _declare(DiscardOn, on, unless, None, when=when, callback=on_discard)
    return discarder


def _declare(
    kind: type[Rule], on: tuple[Any, ...], unless: Errors, upstream: Named, **options: Any
) -> Any:
    bare = _is_bare(on)
    if not (upstream is None or isinstance(upstream, Upstream)):
        upstream = Upstream(upstream)
    rule = kind(
        on=ErrorList(network if bare or not on else on), unless=ErrorList(unless), **options
    )
    decorate = functools.partial(_decorate, rule, upstream)
    settings.read_environment()
    sdk.watch_check_ins()
    return decorate(on[0]) if bare else decorate


def _is_bare(on: tuple[Any, ...]) -> bool:
    """Whether the decorator was used without brackets, so that `on` holds the function."""
    if len(on) != 1 or isinstance(on[0], type) or on[0] is http_status:
        return False
    if inspect.isfunction(on[0]):
        return on[0].__name__ != "<lambda>"  # that is a predicate in the wrong place
    return callable(on[0]) or isinstance(on[0], classmethod)


def _refuse_a_function(decorator: Any, given: dict[str, Any]) -> None:
    """Beside options, or in a decorator's brackets, a lone function is not the job but a predicate,
    and would replace the job."""
    if not _is_bare(on := given["on"]):
        return
    # `@retry_on(f)` and a plain `retry_on(f)` are the same call. Only the source tells them apart.
    caller = sys._getframe(2)
    line = linecache.getline(caller.f_code.co_filename, caller.f_lineno, caller.f_globals)
    has_brackets = re.match(rf"\s*@([\w.]+\.)?{decorator.__name__}\(", line)
    if has_brackets or any(given[name] != d for name, d in decorator.__kwdefaults__.items()):
        raise TypeError(f"{on[0]!r} is not an exception class: pass a predicate as when=...")


def _decorate(rule: Rule, upstream: Upstream | None, function: Any) -> Any:
    if runner := runner_that_made(function):
        raise TypeError(
            f"@{rule.decorator} is above the {runner} task decorator, where workers never see it: "
            "move it below, next to the function"
        )
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(_decorate(rule, upstream, function.__func__))
    if isinstance(function, type) or not callable(function):
        raise TypeError(f"@{rule.decorator} goes on a function or a method, not on {function!r}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"@{rule.decorator} cannot go on a generator, which fails after its call has returned: "
            "decorate the function that consumes it"
        )
    original, rules, gate = function, [rule], Gate({rule: upstream} if upstream else {})
    below = getattr(function, ATTRIBUTE, None)
    if isinstance(below, DecoratedFunction) and below.wrapper is function:  # one count of runs
        original, rules = below.original, [*below.rules, rule]
        gate = Gate(below.gate | gate) if isinstance(below.gate, Gate) else gate
    decorated = DecoratedFunction(original, tuple(rules), gate or None)
    decorated.wrapper = wrapper = functools.wraps(function)(wrapper_for(decorated, recover))
    setattr(wrapper, ATTRIBUTE, decorated)
    # Celery checks the arguments of `.delay()` by a route that ignores `__wrapped__`.
    wrapper.__signature__ = decorated.signature  # type: ignore[attr-defined]
    return wrapper
