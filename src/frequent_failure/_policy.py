"""The life of a failure.

A job raises. If no rule lists the error it is a bug, and we do nothing at all. Otherwise the rule
nearest the function is handed to `decide`, and its answer is carried out by the runner's adapter
(`_run`), or in process where there is no runner (`_call`):

- If another try follows, the failure is hidden: logged and counted, with no event. On attempt
  `report_after` one early report goes out all the same.
- If none follows, because the rule says so or the runner will not or cannot, the job raises its
  original error and we report that once.
- If only the caller can try again, it gets a `FrequentFailureError`, and `_safety_net` checks that
  it does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Literal

from ._log import Shield
from ._matching import Listed
from ._records import Job
from ._waits import Backoff

Callback = Callable[[Job, Any], object]


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    """One decorator's arguments, checked."""

    verb: Literal["transient", "retry_on", "discard_on"]
    on: Listed
    unless: Listed
    when: Callable[[Any], object] | None = None
    report_after: int | None = None
    attempts: int | None = None
    backoff: Backoff | None = None
    queue: str | None = None
    callback: Callback | None = None

    def lists(self, error: BaseException) -> bool:
        with Shield("matching an error"):
            if error in self.on and error not in self.unless:
                return self.when is None or bool(self.when(error))
        return False


class Action(Enum):
    DISCARD = auto()  # end the job, quietly
    RETRY = auto()  # run it again, on the rule's terms
    ASK = auto()  # ask the runner to run it again, on the runner's terms
    LEAVE = auto()  # ask for nothing, and take away no retry that the runner makes unasked
    GIVE_UP = auto()  # end the job, whatever the runner's budget


def decide(rule: Rule, attempt: int, *, spent: bool) -> Action:
    """What follows a failure on run `attempt`. It is `spent` if another rule gave up on it."""
    if rule.verb == "discard_on":
        return Action.DISCARD
    if rule.verb == "transient":
        return Action.LEAVE if spent else Action.ASK
    if spent or (rule.attempts is not None and attempt >= rule.attempts):
        return Action.GIVE_UP
    return Action.RETRY
