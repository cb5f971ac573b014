"""What an adapter tells us about one run of a job, and does for us."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from .._base.coroutines import MaybeAwaitable, block_on
from .defaults import Defaults

#: What the job should raise, if anything.
type Raises = MaybeAwaitable[BaseException | None]


class Run(ABC):
    """`docs/reference/adapters.md` walks through an example.

    A method that returns a `MaybeAwaitable` or `Raises` may be an `async def`, but must not suspend
    for a job that is not a coroutine.
    """

    #: The runner's budget, where the adapter cannot exceed it. On that run every rule gives up.
    max_attempts: int | None = None
    #: The process ends with the run, so a report must be sent before that.
    short_lived = False
    #: A `Waker` watches the place where this job would wait.
    can_wake = False
    #: Set before `postpone` if the wait is a long one: the name to give to `Waker.add`.
    held_for: str | None = None
    #: What `install(default=...)` was given.
    defaults = Defaults()
    _on_lost_retry: Callable[[BaseException | None], None] | None = None

    def __init_subclass__(cls) -> None:
        for name in ("expects", "why_killed", "integration_for"):
            if inspect.iscoroutinefunction(getattr(cls, name)):  # it would pass for a yes
                raise TypeError(f"{cls.__name__}.{name} must be a plain def, not an async one")

    def __init__(
        self,
        function: object,
        name: str,
        id: str | None,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
    ) -> None:
        self._function = function
        self.name, self.id, self.args, self.kwargs = name, id, args, kwargs

    @property
    def function(self) -> object:
        """Its rules are the job's own. Override this if the function is slow to look up."""
        return self._function

    @abstractmethod
    def count(self) -> MaybeAwaitable[int]:
        """Which run of the job this is, from 1. Called at most once, after the job has raised."""

    @abstractmethod
    def leave(self, error: BaseException, ask: bool) -> Raises:
        """Let the runner retry on its own terms. Some retry only on request: make that request if
        `ask` is true.

        Return what the job should raise, or `None` if no retry follows.
        """

    def retry(self, error: BaseException, wait: float, queue: str | None) -> Raises:
        """Run the job again in `wait` seconds, whatever the runner's budget.

        Return what the job should raise, or `None` if it cannot be run again.
        """
        return self.leave(error, True)

    def postpone(self, error: BaseException, wait: float) -> Raises:
        """As `retry`, but spend no attempt. It may follow a `leave` or `retry` that gave `None`."""
        return None

    @property
    def can_postpone(self) -> bool:
        return type(self).postpone is not Run.postpone

    def has_retries(self, error: BaseException) -> MaybeAwaitable[bool]:
        """Whether the runner's budget allows this job more than one run, for such an error."""
        return self.max_attempts != 1

    def stop(self, error: BaseException) -> Raises:
        """See that the runner does not retry. Return what stops it, if `error` itself does not."""
        return None

    def discard(self, error: BaseException) -> Raises:
        """End the job and what is chained after it. Return what it should raise, if anything."""
        return None

    def will_rerun(self, error: BaseException) -> MaybeAwaitable[bool]:
        """Whether the job runs again after this exception, which no rule lists."""
        return False

    def why_killed(self, error: BaseException) -> str | None:
        """If the runner raised this to end the job, the reason."""
        return None

    def ran_out(self, error: BaseException) -> MaybeAwaitable[bool]:
        """Whether this means that the job asked for a retry itself, and had none left."""
        return False

    def expects(self, error: BaseException) -> bool:
        """Whether the job has told its runner that dying of this error is no news."""
        return False

    def integration_for(self, error: BaseException) -> str | None:
        """For a preview: the name of the Sentry integration that would report this error, were it
        raised as it is. One that sees the error before we do need not be named."""
        return None

    def block_on(self, awaitable: Awaitable[Any]) -> None:
        """Run an async callback for a job that is not a coroutine."""
        block_on(awaitable)

    def retry_was_lost(self, fault: BaseException | None) -> bool:
        """Call this if the runner publishes the retry after the job has raised, and fails to, or
        with `None` if it chooses not to.

        Reports the failure that was hidden for that retry, and returns whether there was one.
        """
        report, self._on_lost_retry = self._on_lost_retry, None
        if report is not None:
            report(fault)
        return report is not None
