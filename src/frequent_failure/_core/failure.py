"""What we know of one failure."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from types import TracebackType
from typing import TYPE_CHECKING, Any, Protocol

from .._base.text import name_of
from .rules import Rule, implied_transient

if TYPE_CHECKING:
    from .function import DecoratedFunction
    from .run import Run
    from .scope import Follower, Scope


class State(Enum):
    """Only `outcomes` changes it."""

    OPEN = auto()  # on its way to the rule or runner that will decide
    LEFT_TO_CALLER = auto()  # counted as hidden, on nothing but the caller's word
    EXHAUSTED = auto()  # a helper gave up on it, but the job may yet run again
    MERGED = auto()  # it became its caller's failure
    HIDDEN = auto()  # another try follows
    POSTPONED = auto()  # another try follows, and this one does not count
    DISCARDED = auto()
    REPORTED_EARLY = auto()  # left to the caller, and reported all the same
    DEAD = auto()  # reported, unless a flood thinned that out


UNDECIDED = frozenset({State.OPEN, State.LEFT_TO_CALLER, State.EXHAUSTED})
QUIET = frozenset({State.HIDDEN, State.POSTPONED, State.DISCARDED})


class _Clock:
    """Numbers failures. Mocks and cached futures raise one exception object many times, so a call
    notes `now` as it starts, and believes only the marks made since."""

    __slots__ = ("_serials", "now")

    def __init__(self) -> None:
        self._serials = count(1)
        self.now = 0

    def tick(self) -> int:
        self.now = serial = next(self._serials)
        return serial


clock = _Clock()


class FailedUpstream(Protocol):
    """The service that a failure came from, if its rule names one."""

    @property
    def name(self) -> str: ...

    @property
    def is_down(self) -> bool: ...

    def wait(self, failure: Failure, run: Run) -> float:
        """Count the job as waiting for it to come back, and return for how long."""

    def spare(self, failure: Failure) -> float | None:
        """The same for a job that is out of attempts, or `None` if the fault is its own."""


@dataclass(eq=False, slots=True, repr=False)
class Failure:
    error: BaseException
    job: str
    rule: Rule = field(default_factory=implied_transient)
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    id: str | None = None
    attempt: int = 1
    #: The name of the error's class.
    cause: str = ""
    state: State = State.OPEN
    #: An event for it was dropped, so Sentry is owed a report unless it heals.
    was_captured: bool = False
    #: In a preview: it would have been reported, so the next event about it stands for that report.
    is_owed_an_event: bool = False
    #: False for a job that was skipped because its upstream is down. `error` is then our own.
    was_run: bool = True
    upstream: FailedUpstream | None = None
    #: The decorated function that raised it in this process, and the job's run around that call.
    function: DecoratedFunction | None = None
    supervision: Scope | None = None
    #: Who must hear of it if a caller takes this failure over.
    follower: type[Follower] | None = None
    serial: int = field(default_factory=clock.tick)
    #: The error's traceback as it left the decorated function.
    traceback: TracebackType | None = None

    def __post_init__(self) -> None:
        self.traceback = self.error.__traceback__
        self.cause = self.cause or name_of(type(self.error))

    @property
    def is_exhausted(self) -> bool:
        return self.state in (State.EXHAUSTED, State.DEAD)

    def led_to(self, error: BaseException) -> bool:
        """Whether `error` came by way of this failure. Calls that await one future get one
        exception object, and must not take each other's marks for a helper's."""
        if error is not self.error or self.traceback is None:
            return True
        entry = error.__traceback__
        while entry is not None and entry is not self.traceback:
            entry = entry.tb_next
        return entry is not None
