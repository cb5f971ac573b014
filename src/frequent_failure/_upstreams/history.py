"""What lately became of the jobs that called an upstream, and whose fault a failure is."""

from collections.abc import Iterable
from typing import NamedTuple

MAX_ENTRIES = 100
#: Past this many since the last failure, a function's successes are not worth a write.
_ENOUGH_SUCCESSES = 200
#: A job is blamed only if bad luck explains its failures less often than this.
_BAD_LUCK = 1e-4


class Success(NamedTuple):
    at: float
    function: str
    id: str | None


class Fault(NamedTuple):
    function: str
    id: str
    cause: str = ""
    retry_after: float = 0
    is_rate_limit: bool = False
    #: The job has failed before, whether or not the history still shows it.
    is_repeat: bool = False


class Entry(NamedTuple):
    """A job that has failed. With no `id`, it counts those that got through at the first try."""

    function: str
    id: str | None
    first: float
    last: float
    failures: int = 0
    successes: int = 0
    had_retry_after: bool = False
    #: It had failed before its `first`, so it says little about the upstream.
    is_old: bool = False


class History(tuple[Entry, ...]):
    """Jobs in the order of their first failure. It is empty while no job is failing."""

    __slots__ = ()

    def find(self, id: str | None) -> Entry | None:
        return next((each for each in self if each.id == id), None) if id else None

    def of(self, functions: Iterable[str]) -> History:
        return History(each for each in self if each.function in functions)

    def without(self, id: str) -> History:
        return History(each for each in self if each.id != id)

    def failing(self) -> list[Entry]:
        return [each for each in self if not each.successes]

    def last_success(self) -> float:
        return max((each.last for each in self if each.successes), default=0)

    def run_of_failures(self) -> list[Entry]:
        """The jobs that have failed for the first time since the last success."""
        since = self.last_success()
        return [each for each in self if each.first > since and not each.is_old]

    def successes_since(self, moment: float) -> int:
        return sum(each.successes for each in self if each.last >= moment)

    def with_fault(self, now: float, fault: Fault) -> History:
        before = self.find(fault.id)
        if before and before.successes:  # that job is done, and another has its id
            return self.without(fault.id).with_fault(now, fault._replace(is_repeat=False))
        if fault.is_repeat and not before and len(self) == MAX_ENTRIES:
            return self  # many jobs that keep failing would push out all the evidence
        entry = before or Entry(fault.function, fault.id, now, now, is_old=fault.is_repeat)
        entry = entry._replace(last=now, failures=entry.failures + 1)
        return self._with(before, entry._replace(had_retry_after=bool(fault.retry_after)))

    def with_success(self, success: Success) -> History:
        at, function, id = success
        if healed := self.find(id):
            if at < healed.last:  # it has failed since
                return self
            return self._with(healed, healed._replace(last=at, successes=1))
        for entry in reversed(self):
            if entry.id:
                break
            if entry.function == function:
                if entry.successes >= _ENOUGH_SUCCESSES:
                    return self
                more = entry._replace(last=max(at, entry.last), successes=entry.successes + 1)
                return self._with(entry, more)
        return self._with(None, Entry(function, None, at, at, successes=1))

    def _with(self, old: Entry | None, new: Entry) -> History:
        if old is None:
            return History((*self, new)[-MAX_ENTRIES:])
        return History(new if each is old else each for each in self)

    def mostly_had_retry_after(self) -> bool:
        latest = sorted(self, key=lambda each: each.last)[-5:]
        return sum(each.had_retry_after and not each.successes for each in latest) > len(latest) / 2

    def only_repeats_fail(self, waiting: int) -> bool:
        """Whether new jobs all get through, while those that wait are tried and fail again."""
        failing = self.failing()
        new_failures = [each.first for each in failing if not each.is_old]
        healings = [each.last for each in self if each.id and each.successes]
        since = max([*new_failures, *healings], default=0)
        repeats = sum(each.last > since for each in failing)
        new_jobs = sum(each.successes for each in self if not each.id and each.last >= since)
        return repeats >= min(waiting, 5) and new_jobs >= min(max(waiting, 3), 20)

    def blames(self, function: str, id: str, failures: int) -> bool:
        """Whether the fault is this job's own: since it first failed, most others got through."""
        # One that was pushed out is older than all that are left. A full history misses failures,
        # so bad luck looks rarer than it is, and it takes twice as many to rule that out.
        own = self.find(id) or Entry(function, id, 0, 0, failures // 2)
        others = History(each for each in self if each.last >= own.first and each is not own)
        others = others.of([function]) or others
        successes = others.successes_since(own.first)
        if successes < 2 * (len(others.failing()) + 1):
            return False
        # Others that failed and then got through show how often a sound job fails.
        blips = sum(each.failures for each in others if each.successes)
        return own.failures > 1 and (blips / (blips + successes)) ** own.failures < _BAD_LUCK
