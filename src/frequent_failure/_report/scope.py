"""What is in progress here: decorated calls, a job's run, or an `attempt` block."""

import os
from collections.abc import Iterator
from contextvars import ContextVar


class Scope:
    __slots__ = ("outer", "over", "since")
    outer: Scope | None
    #: `clock.now` as it began.
    since: int
    #: A task keeps the context in which it was started, and may outlive the scopes in that.
    over: bool
    is_run = False
    #: The next decorated call in it is a job.
    adopts = False

    def lists(self, error: BaseException) -> bool:
        """Whether a rule here would take this error."""
        return False


current: ContextVar[Scope | None] = ContextVar("frequent_failure", default=None)


def outward(scope: Scope | None) -> Iterator[Scope]:
    """Those of `scope` and the scopes around it that are in progress, up to the job's run."""
    while scope is not None:
        if not scope.over:
            yield scope
            if scope.is_run:
                return
        scope = scope.outer


def run_around(scope: Scope | None) -> Scope | None:
    return next((each for each in outward(scope) if each.is_run), None)


if hasattr(os, "register_at_fork"):  # a child will not see its parent's scopes end
    os.register_at_fork(after_in_child=lambda: current.get() and current.set(None))
