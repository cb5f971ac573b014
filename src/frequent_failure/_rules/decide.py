"""The life of a failure.

A job raises. If no rule lists the error it is a bug, and we do nothing at all. Otherwise `decide`
turns the rule nearest the function into an action, which `_execute` carries out, through the
runner's adapter or in process, and `_report` records:

- If another try follows, the failure is hidden: logged and counted, with no event. On attempt
  `report_after` one early report goes out all the same.
- If its upstream is down, the job is postponed. That spends no attempt. See `_upstreams`.
- If none follows, because the rule says so or the runner will not or cannot, the job raises its
  original error and we report that once.
- If only the caller can try again, it gets a `FrequentFailureError`, and the safety net checks
  that it does.
"""

from typing import NamedTuple

from .rules import DiscardOn, RetryOn, Rule, Transient


class Retry(NamedTuple):
    """Run the job again, on the rule's terms."""

    wait: float
    queue: str | None


class UseRunnerPolicy(NamedTuple):
    """Leave it to the runner. One that retries only when asked is asked if `ask`."""

    ask: bool


class Postpone(NamedTuple):
    """Run the job again, and spend no attempt: its upstream is down."""

    wait: float


class Discard(NamedTuple):
    """End the job, quietly."""


class GiveUp(NamedTuple):
    """End the job, whatever the runner's budget, and report it."""


Action = Retry | UseRunnerPolicy | Postpone | Discard | GiveUp


def decide(
    rule: Rule,
    error: BaseException,
    attempt: int,
    *,
    limit: int | None,
    exhausted: bool,
    postpone: float | None,
) -> Action:
    """What follows a failure on run `attempt`, under a runner that cannot go past `limit` runs.

    It is `exhausted` if another rule has given up on it: retries never multiply. `postpone` is
    the wait for its upstream, if that is to blame.
    """
    if isinstance(rule, DiscardOn):
        return Discard()
    if postpone is not None:
        return Postpone(postpone)
    if limit is not None and attempt >= limit:
        return out_of_attempts(rule)
    if not isinstance(rule, RetryOn):
        return UseRunnerPolicy(ask=isinstance(rule, Transient) and rule.asks and not exhausted)
    if exhausted or (rule.attempts is not None and attempt >= rule.attempts):
        return out_of_attempts(rule)
    return Retry(rule.backoff.after(attempt, error), rule.queue)


def out_of_attempts(rule: Rule) -> Action:
    return Discard() if isinstance(rule, RetryOn) and rule.then == "discard" else GiveUp()
