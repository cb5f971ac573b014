"""What is in progress here: decorated calls, a job's run, or an `attempt` block."""

import os
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from operator import attrgetter
from typing import Any, NamedTuple, cast

from .._base.chains import chain, explicit_cause
from .._base.log import log_and_suppress
from . import outcomes
from .failure import Failure
from .marks import failure_of


class Ending(NamedTuple):
    """How a call or a run ended."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    raised: BaseException | None = None
    #: What `raised` was to us, if a rule matched it.
    failure: Failure | None = None
    #: Of a run: it ended with the runner's own control flow, and whether another run follows.
    is_signal: bool = False
    will_rerun: bool = False


class Follower:
    """How the rest of the package hears of one scope, so that the core need not know of it."""

    #: It hears of the end after the others have sent their reports.
    is_last = False
    #: It reads `will_rerun` after a bug. To find that out may call a predicate of the user's.
    needs_will_rerun = False

    def failed(self, scope: Scope, failure: Failure, helpers: list[Failure]) -> None:
        """A failure ends the scope, and is about to be decided."""

    def ended(self, scope: Scope, ending: Ending) -> None:
        pass


NO_FOLLOWERS: Mapping[type[Follower], Follower] = frozendict()


class Scope:
    __slots__ = ("followers", "is_over", "outer", "since")
    followers: Mapping[type[Follower], Follower]
    outer: Scope | None
    #: `clock.now` as it began.
    since: int
    #: A task keeps the context in which it was started, and may outlive the scopes in that.
    is_over: bool
    is_run = False
    #: The next decorated call in it is a job.
    starts_jobs = False

    def has_rule_for(self, error: BaseException) -> bool:
        return False

    def followed_by[F: Follower](self, kind: type[F]) -> F:
        if not isinstance(followers := self.followers, dict):
            self.followers = followers = {}  # a run has this from the start, as threads share it
        return cast(F, followers.get(kind) or followers.setdefault(kind, kind()))

    def helpers_behind(self, raised: BaseException) -> list[Failure]:
        """The failures of calls inside this scope that led to `raised`."""
        marks = (failure_of(link, self.since) for link in chain(raised, explicit_cause))
        return list(dict.fromkeys(filter(None, marks)))

    def fail(self, failure: Failure, helpers: list[Failure]) -> None:
        """This failure ends the scope, and takes the place of those."""
        outcomes.merge(failure, helpers)
        for helper in helpers:
            if helper.follower:
                self.followed_by(helper.follower)
        for follower in list(self.followers.values()):
            with log_and_suppress("noting a failure"):
                follower.failed(self, failure, helpers)

    def end(self, ending: Ending) -> None:
        followers, self.followers = self.followers, NO_FOLLOWERS
        for follower in sorted(followers.values(), key=attrgetter("is_last")):
            with log_and_suppress("noting how a call ended"):
                follower.ended(self, ending)


current: ContextVar[Scope | None] = ContextVar("frequent_failure", default=None)


def outward(scope: Scope | None) -> Iterator[Scope]:
    """Those of `scope` and the scopes around it that are in progress, up to the job's run."""
    while scope is not None:
        if not scope.is_over:
            yield scope
            if scope.is_run:
                return
        scope = scope.outer


if hasattr(os, "register_at_fork"):  # a child will not see its parent's scopes end
    os.register_at_fork(after_in_child=lambda: current.get() and current.set(None))
