"""What follows a failure that a rule matches. Nothing else makes this choice."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .._base.coroutines import result_of
from .._base.log import log_and_suppress
from .failure import FailedUpstream, Failure
from .rules import DiscardOn, RetryOn, Transient
from .run import Run
from .wrapper import wrap


class Retry(NamedTuple):
    """Run the job again, on the rule's terms."""

    wait: float
    queue: str | None


class UseRunnerPolicy(NamedTuple):
    """Celery and arq retry only on request. Make that request if `ask` is true."""

    ask: bool


class Postpone(NamedTuple):
    """Run the job again, and spend no attempt. The fault is not its own."""

    wait: float


class Discard(NamedTuple):
    """End the job, quietly."""


class GiveUp(NamedTuple):
    """End the job, whatever the runner's budget, and report it."""


type RunAgain = Retry | UseRunnerPolicy | Postpone
type Action = RunAgain | Discard | GiveUp


async def decide(failure: Failure, run: Run) -> Iterable[Action]:
    """The actions in order of preference. The first that the runner accepts is carried out."""
    upstream = failure.upstream if failure.upstream and await _may_wait(failure, run) else None
    if upstream and upstream.is_down:
        return Postpone(upstream.wait(failure, run)), GiveUp()
    await spend_an_attempt(failure, run)
    return _after_an_attempt(failure, run.max_attempts, upstream)


def _after_an_attempt(
    failure: Failure, limit: int | None, upstream: FailedUpstream | None
) -> Iterator[Action]:
    rule, attempt = failure.rule, failure.attempt
    if isinstance(rule, DiscardOn):
        yield Discard()
    if limit is None or attempt < limit:
        # What a helper has given up on is exhausted. To retry it again would multiply the retries.
        if isinstance(rule, Transient):
            yield UseRunnerPolicy(ask=rule.asks and not failure.is_exhausted)
        elif isinstance(rule, RetryOn) and rule.retries_after(attempt) and not failure.is_exhausted:
            yield Retry(rule.backoff.after(attempt, failure.error), rule.queue)
    if upstream and (wait := upstream.spare(failure)) is not None:
        yield Postpone(wait)
    elif isinstance(rule, RetryOn) and rule.then == "discard":
        yield Discard()
    yield GiveUp()


async def _may_wait(failure: Failure, run: Run) -> bool:
    """Whether the user has allowed this job another run. An outage is no such consent."""
    rule = failure.rule
    if not run.can_postpone:
        return False
    if not failure.was_run:  # so to run it later is not to run it again
        return True
    if isinstance(rule, RetryOn):
        return 1 not in (rule.attempts, run.max_attempts)
    if isinstance(rule, Transient) and rule.asks:
        return await result_of(run.has_retries(wrap(failure)))
    return False


async def spend_an_attempt(failure: Failure, run: Run) -> None:
    with log_and_suppress("counting the job's runs"):
        failure.attempt = await result_of(run.count())
