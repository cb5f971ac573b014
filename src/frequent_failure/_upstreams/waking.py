"""Wakes held jobs early: as many as their upstream has earned, and all once it is back.

A held job sits in its runner's own delay, with one long wait. Waking only makes it run sooner, so
if anything here fails, jobs are late and none is lost.
"""

import itertools
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextvars import Context
from typing import Any, ClassVar

from .._base.log import log_and_suppress
from .._settings import settings
from .circuit import CircuitState
from .shared import GRACE
from .waits import LONGEST_HOLD

#: Each job's id, and what its adapter noted so as to find it again.
Jobs = Mapping[str, float]

#: Before an upstream's name, it makes the list of jobs that were held after failing.
TRIED = "TRIED "
#: The jobs that a tick wakes for one upstream. It doubles while that stays up, so a relapse costs
#: few runs.
_FIRST_BATCH, _LARGEST_BATCH = 16, 1000
_UPSTREAMS_PER_TICK = 50
_REST_AFTER_A_FAULT = 5
#: How often a tick goes back to a list whose jobs turn out to be gone.
_LOOKS = 20


class Waker(ABC):
    """Give a `schedule` its name if the fleet shares it. The ledger then lists its held jobs.
    Without one, the jobs are in this worker's memory, and so is the list."""

    #: How often `tick` should be called, in seconds.
    interval = 0.5
    _ledger_url: ClassVar[str | None] = None

    def __init__(self, schedule: str | None = None) -> None:
        self._held = _InMemory() if schedule is None else _InLedger(schedule)
        self._batches: dict[str, int] = {}
        self._rests_until = 0.0
        self._stopping: threading.Event | None = None
        Waker._ledger_url = settings.ledger_url

    @staticmethod
    def reads_this_ledger() -> bool:
        """It does not if a process has named another since it was forked from its worker."""
        return Waker._ledger_url in (None, settings.ledger_url)

    @abstractmethod
    def wake(self, jobs: Jobs) -> int:
        """Make these jobs due now, and return how many were still waiting."""

    def add(self, upstream: str, id: str, score: float = 0) -> None:
        """Call it once the job is in the schedule. `wake` is given the `score` back."""
        self._held.add(upstream, id, score)

    def tick(self, room: int = _LARGEST_BATCH) -> int:
        """Wake the jobs that may run now, but no more than `room`. Return how many."""
        ledger, now, woken = settings.ledger.shared, time.time(), 0
        if ledger is None or now < self._rests_until:
            return 0
        self._rests_until = now + _REST_AFTER_A_FAULT
        with log_and_suppress("waking held jobs"):
            names = list({each.removeprefix(TRIED) for each in self._held.upstreams(now)})
            self._batches = {name: self._batches.get(name, _FIRST_BATCH) for name in names}
            for name in random.sample(names, min(len(names), _UPSTREAMS_PER_TICK)):
                if woken < room:
                    woken += self._wake_for(name, ledger, now, room - woken)
            self._rests_until = 0
        return woken

    def _wake_for(self, name: str, ledger: Any, now: float, room: int) -> int:
        batch, self._batches[name] = self._batches[name], _FIRST_BATCH
        # The jobs are read first, so the state is no older than the one that held them.
        for held_for in (name, TRIED + name):
            if oldest := self._held.jobs(held_for, now, min(batch, room), newest=False):
                break
        else:
            return 0
        state = CircuitState.loads(ledger.upstream(name, now)[0])
        if state.lets_all_run(now):
            self._batches[name] = min(2 * batch, _LARGEST_BATCH)
            return self._take(held_for, oldest, ledger, now)
        if not (allowed := state.allowance(now)):
            return 0
        # A job's own run uses up the allowance. Until then, other workers must not wake for it too.
        turn = {f"probe {name} {state.next_probe}": state.probe_interval(now)}
        if state.pace:
            turn = {f"pace {name}": 0.8 * self.interval}
        wanted = min(allowed, room)
        others = ledger.bump(turn, now, wanted)[0] - wanted
        woken = self._wake_some(name, min(wanted, allowed - others), ledger, now)
        if woken < wanted:
            ledger.bump(turn, now, woken - wanted)
        self._batches[name] = max(2 * woken, _FIRST_BATCH)
        return woken

    def _wake_some(self, name: str, count: int, ledger: Any, now: float) -> int:
        """The newest that have not been tried, so that a sound job gets past failing ones. Then
        the others in turn."""
        woken = 0
        for each, newest in ((name, True), (TRIED + name, False)):
            for _ in range(_LOOKS):
                if woken >= count:
                    return woken
                if not (jobs := self._held.jobs(each, now, count - woken, newest)):
                    break
                woken += self._take(each, jobs, ledger, now)
        return woken

    def _take(self, name: str, jobs: Jobs, ledger: Any, now: float) -> int:
        # They are due, and soon count as waiting no more. Some may have ended already.
        ledger.hold(name.removeprefix(TRIED), jobs, now + GRACE, add=False)
        woken = self.wake(jobs)
        self._held.remove(name, jobs)
        return woken

    def start(self) -> None:
        """Call `tick` in a thread, until `stop`."""
        if self._stopping is None:
            self._stopping = threading.Event()
            call = self._run, self._stopping
            threading.Thread(None, Context().run, "frequent_failure", call, daemon=True).start()

    def stop(self) -> None:
        if self._stopping is not None:
            self._stopping.set()
            self._stopping = None

    def _run(self, stopping: threading.Event) -> None:
        while not stopping.wait(self.interval):
            self.tick()


class _InMemory:
    def __init__(self) -> None:
        #: For each upstream, the id of each job and when it was added, oldest first.
        self._added: dict[str, dict[str, float]] = {}
        self._lock = threading.Lock()

    def add(self, upstream: str, id: str, score: float) -> None:
        with self._lock:
            added = self._added.setdefault(upstream, {})
            added.pop(id, None)
            added[id] = time.time()

    def upstreams(self, now: float) -> list[str]:
        with self._lock:
            for added in self._added.values():
                while added and added[oldest := next(iter(added))] < now - LONGEST_HOLD:
                    del added[oldest]
            self._added = {name: added for name, added in self._added.items() if added}
            return list(self._added)

    def jobs(self, upstream: str, now: float, count: int, newest: bool) -> Jobs:
        with self._lock:
            added = self._added.get(upstream, {})
            ids = itertools.islice(reversed(added) if newest else added, count)
            return {id: added[id] for id in ids}

    def remove(self, upstream: str, jobs: Jobs) -> None:
        with self._lock:
            added = self._added[upstream]
            for id, when in jobs.items():
                if added.get(id) == when:  # or it has been held again already
                    del added[id]


class _InLedger:
    """Two more lists beside the ledger's own. An upstream's name has no capitals, so none clash.

    An entry includes the score, so that a job which is held again has a new one.
    """

    def __init__(self, schedule: str) -> None:
        self._key = f"IN {schedule}"

    @property
    def _ledger(self) -> Any:
        return settings.ledger.shared

    def add(self, upstream: str, id: str, score: float) -> None:
        until = time.time() + LONGEST_HOLD
        entry = self._entries({id: score})
        settings.ledger.ask(lambda ledger: ledger.hold(f"{self._key} FOR {upstream}", entry, until))
        settings.ledger.ask(lambda ledger: ledger.hold(self._key, [upstream], until))

    def upstreams(self, now: float) -> list[str]:
        return list(self._ledger.held(self._key, now, _LARGEST_BATCH, newest=True))

    def jobs(self, upstream: str, now: float, count: int, newest: bool) -> Jobs:
        entries = self._ledger.held(f"{self._key} FOR {upstream}", now, count, newest)
        return {id: float(score) for score, id in (each.split(" ", 1) for each in entries)}

    def remove(self, upstream: str, jobs: Jobs) -> None:
        self._ledger.hold(f"{self._key} FOR {upstream}", self._entries(jobs), 0)

    @staticmethod
    def _entries(jobs: Jobs) -> list[str]:
        return [f"{float(score)!r} {id}" for id, score in jobs.items()]
