"""What we know of one failure."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count, takewhile
from types import FrameType, TracebackType
from typing import Any

from .._base.text import name_of
from .._rules.rules import Rule, implied_transient


class UpstreamDownError(Exception):
    """Carries a job that was not run out to its runner. Decorators clean up as for any failure."""

    __module__ = "frequent_failure"


class State(Enum):
    """Only `_report.outcomes` changes it."""

    OPEN = auto()  # on its way to the rule or runner that will decide
    LEFT_TO_CALLER = auto()  # counted as hidden, on nothing but the caller's word
    EXHAUSTED = auto()  # a helper gave up on it, but the job may yet run again
    MERGED = auto()  # it became its caller's failure
    HIDDEN = auto()  # another try follows
    DISCARDED = auto()
    REPORTED_EARLY = auto()  # left to the caller, and reported all the same
    DEAD = auto()  # reported, unless a flood thinned that out


UNDECIDED = frozenset({State.OPEN, State.LEFT_TO_CALLER, State.EXHAUSTED})
QUIET = frozenset({State.HIDDEN, State.DISCARDED})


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


@dataclass(eq=False, slots=True, repr=False)
class Failure:
    error: BaseException
    job: str
    rule: Rule = field(default_factory=implied_transient)
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    id: str | None = None
    attempt: int = 1
    cause: str = ""
    state: State = State.OPEN
    #: An event for it was dropped, so Sentry is owed a report unless it heals.
    was_captured: bool = False
    #: In a preview: it would have been reported, so the next event about it stands for that report.
    is_owed_an_event: bool = False
    #: Its `UpstreamCall`, and whether that upstream is down or held.
    use: Any = None
    is_upstreams_fault: bool = False
    #: The decorated function that raised it in this process, and the job's run around that call.
    function: Any = None
    run: Any = None
    serial: int = field(default_factory=clock.tick)
    _origin: TracebackType | None = None

    def __post_init__(self) -> None:
        self._origin = self.error.__traceback__
        self.cause = self.cause or name_of(type(self.error))

    @property
    def is_exhausted(self) -> bool:
        return self.state in (State.EXHAUSTED, State.DEAD)

    @property
    def was_run(self) -> bool:
        return not isinstance(self.error, UpstreamDownError)

    def led_to(self, error: BaseException) -> bool:
        """Whether `error` came by way of this failure. Calls that await one future get one
        exception object, and must not take each other's marks for a helper's."""
        if error is not self.error or self._origin is None:
            return True
        return self._origin in _entries(error)

    def frames_since(self, error: BaseException) -> Iterator[FrameType]:
        """Those that `error` has passed through since it left the decorated function."""
        entries = takewhile(lambda entry: entry is not self._origin, _entries(error))
        return (entry.tb_frame for entry in entries)


def _entries(error: BaseException) -> Iterator[TracebackType]:
    entry = error.__traceback__
    while entry is not None:
        yield entry
        entry = entry.tb_next
