"""`transient`, `retry_on` and `discard_on`."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from ._call import wrapper_for
from ._failure import REPORT_AFTER
from ._guard import ATTRIBUTE, Guard
from ._matching import Errors, Listed, http_status, network
from ._plugins import packages_behind
from ._policy import Callback, Rule
from ._settings import settings
from ._waits import MAX_WAIT, WAIT, Backoff, Duration, Wait

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])
Predicate = Callable[[Any], object]


class Decorator(Protocol):
    def __call__(self, function: F, /) -> F: ...


class Discarder(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Callable[P, Coroutine[Any, Any, R | None]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Callable[P, R | None]: ...


@overload
def transient(
    *on: Errors, when: Predicate | None = ..., unless: Errors = ..., report_after: int | None = ...
) -> Decorator: ...
@overload
def transient(function: F, /) -> F: ...
def transient(
    *on: Any,
    when: Predicate | None = None,
    unless: Errors = (),
    report_after: int | None = REPORT_AFTER,
) -> Any:
    """Keep these errors out of Sentry while the job's runner, or its caller, retries it.

        @transient(requests.ConnectionError, requests.Timeout)
        def fetch_picture(user_id): ...

    With no errors listed it takes `network`. On Celery and arq it asks for the retry, so the job
    must be safe to run twice.
    """
    if when or unless or report_after != REPORT_AFTER:
        _refuse_a_function(on)
    return _declare("transient", on, unless, when, report_after=report_after)


@overload
def retry_on(
    *on: Errors,
    attempts: int | None = ...,
    wait: Wait = ...,
    jitter: float = ...,
    max_wait: Duration = ...,
    queue: str | None = ...,
    on_give_up: Callback | None = ...,
    when: Predicate | None = ...,
    unless: Errors = ...,
    report_after: int | None = ...,
) -> Decorator: ...
@overload
def retry_on(function: F, /) -> F: ...
def retry_on(
    *on: Any,
    attempts: int | None = 5,
    wait: Wait = WAIT,
    jitter: float = 0.15,
    max_wait: Duration = MAX_WAIT,
    queue: str | None = None,
    on_give_up: Callback | None = None,
    when: Predicate | None = None,
    unless: Errors = (),
    report_after: int | None = REPORT_AFTER,
) -> Any:
    """Run the job again on these errors, quietly, up to `attempts` runs in all.

        @retry_on(network, attempts=10, wait="exponentially_longer")
        def deliver(article_id): ...

    An installed runner schedules the retries. Otherwise they happen in process.
    """
    if when or unless or queue or on_give_up or (attempts, wait) != (5, WAIT):
        _refuse_a_function(on)
    _check_count("attempts", attempts)
    if queue is not None and not (isinstance(queue, str) and queue.strip()):
        raise TypeError(f"queue must be the name of a queue, not {queue!r}")
    return _declare(
        "retry_on",
        on,
        unless,
        when,
        report_after=report_after,
        attempts=attempts,
        backoff=Backoff(wait, jitter, max_wait),
        queue=queue and queue.strip(),
        callback=on_give_up,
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
    discarder: Discarder = _declare("discard_on", on, unless, when, callback=on_discard)
    return discarder


def _declare(
    verb: Any, on: tuple[Any, ...], unless: Errors, when: Predicate | None, **options: Any
) -> Any:
    bare = _is_bare(on)
    listed = Listed(network if bare or not on else on)
    rule = Rule(verb, listed, Listed(unless), when, **options)
    if not listed:
        raise ValueError(f"{verb} was given an empty list: list at least one error")
    _check_count("report_after", rule.report_after)
    if when is not None and (
        not callable(when) or isinstance(when, type) or inspect.iscoroutinefunction(when)
    ):
        raise TypeError(f"when must be a plain function that takes the error, not {when!r}")
    if rule.callback is not None and not callable(rule.callback):
        raise TypeError(f"a callback must be a function of (job, error), not {rule.callback!r}")
    settings.read_environment()
    decorate = functools.partial(_decorate, rule)
    return decorate(on[0]) if bare else decorate


def _is_bare(on: tuple[Any, ...]) -> bool:
    """Whether the decorator was used without brackets, so that `on` holds the function."""
    if len(on) != 1 or isinstance(on[0], type) or on[0] is http_status:
        return False
    if inspect.isfunction(on[0]):
        return on[0].__name__ != "<lambda>"  # that is a predicate in the wrong place
    return callable(on[0]) or isinstance(on[0], classmethod)


def _refuse_a_function(on: tuple[Any, ...]) -> None:
    """Beside options, a lone function is not the job but a predicate, and would replace the job."""
    if _is_bare(on):
        raise TypeError(f"{on[0]!r} is not an exception class: pass a predicate as when=...")


def _check_count(name: str, value: object) -> None:
    if value is not None and (type(value) is not int or value < 1):
        raise ValueError(f"{name} counts runs: give a whole number from 1, or None, not {value!r}")


def _decorate(rule: Rule, function: Any) -> Any:
    if runners := packages_behind("runners", type(function)):
        raise TypeError(
            f"@{rule.verb} is above the {runners[0]} task decorator, where workers never see it: "
            "move it below, next to the function"
        )
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(_decorate(rule, function.__func__))
    if isinstance(function, type) or not callable(function):
        raise TypeError(f"@{rule.verb} goes on a function or a method, not on {function!r}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"@{rule.verb} cannot go on a generator, which fails after its call has returned: "
            "decorate the function that consumes it"
        )
    below = getattr(function, ATTRIBUTE, None)
    if isinstance(below, Guard) and below.wrapper is function:
        guard = Guard(below.function, (*below.rules, rule))  # one wrapper, one counter
    else:
        guard = Guard(function, (rule,))
    guard.wrapper = wrapper = functools.wraps(function)(wrapper_for(guard))
    setattr(wrapper, ATTRIBUTE, guard)
    # Celery checks the arguments of `.delay()` by a route that ignores `__wrapped__`.
    wrapper.__signature__ = guard.signature  # type: ignore[attr-defined]
    return wrapper
