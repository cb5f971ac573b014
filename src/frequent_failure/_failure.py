"""What we know of one failure. It travels on the exception, to wherever that is seen next."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from types import TracebackType
from typing import TYPE_CHECKING, Any

from ._chains import leaves, traceback_entries
from ._matching import Listed
from ._policy import Rule
from ._text import name_of

if TYPE_CHECKING:
    from ._safety_net import Watch

REPORT_AFTER = 10
#: Stands in where the rule did not travel with the failure, as from another process.
ANY_TRANSIENT = Rule("transient", Listed(()), Listed(()), report_after=REPORT_AFTER)

_MARK = "_frequent_failure"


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
    rule: Rule = ANY_TRANSIENT
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    id: str | None = None
    attempt: int = 1
    cause: str = ""
    #: Where it is held if its event is dropped before its fate is known.
    watch: "Watch | None" = None
    #: Its fate is known and dealt with, so any further event for it is noise.
    settled: bool = False
    #: Nothing will tell us its fate, so an event for it must go out.
    loud: bool = False
    #: A rule gave up on it.
    spent: bool = False
    #: It was logged and counted as hidden.
    counted: bool = False
    #: It went to the flood gate as a report, whether or not that let it through.
    reported: bool = False
    serial: int = field(default_factory=clock.tick)
    _origin: TracebackType | None = None

    def __post_init__(self) -> None:
        self._origin = self.error.__traceback__
        self.cause = self.cause or name_of(type(self.error))

    def __reduce__(self) -> tuple[object, ...]:
        # A marked exception is pickled into result backends. The mark goes as a bool, so that
        # it neither stores the job's arguments nor needs this package at the other end.
        return bool, (self.reported and self.spent,)

    def mark(self, error: BaseException) -> None:
        vars(error)[_MARK] = self

    def wait(self) -> float:
        """The seconds that its `retry_on` rule waits before the next try."""
        assert self.rule.backoff is not None
        return self.rule.backoff.after(self.attempt, self.error)

    def take_over(self, inner: "Failure") -> None:
        """Answer for a helper's failure that has become this one."""
        self.spent |= inner.spent
        self.reported |= inner.reported and inner.spent
        if inner.error is self.error:
            self.cause = inner.cause
        if inner.watch is not None:
            inner.watch.release(inner)

    def led_to(self, error: BaseException) -> bool:
        """Whether `error` came by way of this failure. Calls that await one future get one
        exception object, and must not take each other's marks for a helper's."""
        if error is not self.error or self._origin is None:
            return True
        return self._origin in traceback_entries(error)


def failure_of(error: BaseException, since: int | None = None) -> Failure | None:
    """The error's mark. Given `since`, only one made within the call that began then."""
    mark = vars(error).get(_MARK)
    if not isinstance(mark, Failure):
        return None
    return mark if since is None or (mark.serial > since and mark.led_to(error)) else None


def was_reported_elsewhere(error: BaseException) -> bool:
    """Whether another process reported this error before it was pickled."""
    return vars(error).get(_MARK) is True


def failures_of(error: BaseException, since: int | None = None) -> list[Failure]:
    """The error's own failure, or those of a group in which every leaf has one."""
    if own := failure_of(error, since):
        return [own]
    members = leaves(error)
    found = [failure for leaf in members if (failure := failure_of(leaf, since))]
    return found if len(found) == len(members) else []
