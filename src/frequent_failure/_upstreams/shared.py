"""This process's copy of each upstream's `CircuitState`, kept in step with the ledger."""

import os
import threading
from collections import deque
from collections.abc import Callable

from .._ledger.ledger import MAX_UPSTREAMS
from .._settings import settings
from . import outages
from .circuit import CircuitState
from .history import Success

#: How old this process's copy of an upstream's state may be, in seconds. While it is down, a stale
#: copy would cost jobs a whole wait after it is back.
FRESH, FRESH_WHILE_DOWN = 1, 0.25
# A job that is due may sit in a backlog, and is still waiting.
GRACE = 60

Step = Callable[[CircuitState], CircuitState]


class SharedCircuit:
    """With no ledger, or a broken one, the copy here is all there is."""

    def __init__(self, name: str) -> None:
        self.name, self.state, self.waiting = name, CircuitState(), 0
        self.last_success = self.successes_recorded_at = self._read_at = 0.0
        #: Those that the state does not have yet. Writing each would slow a busy fleet.
        self.successes: deque[Success] = deque(maxlen=100)
        self._stored: str | None = None
        #: A change was made here that the ledger could not be told of.
        self._has_strayed = False
        self._held_here: dict[str, float] = {}
        self._lock = threading.RLock()

    @property
    def is_in_ledger(self) -> bool:
        return self._stored is not None and not self._has_strayed

    def read(self, now: float) -> CircuitState:
        if not 0 <= now - self._read_at < (FRESH_WHILE_DOWN if self.state.down_since else FRESH):
            self.refresh(now)
        return self.state

    def refresh(self, now: float) -> None:
        self._read_at = now
        with self._lock:
            found = settings.ledger.ask(lambda shared: shared.upstream(self.name, now))
            if found:
                self._take(found[0])
                self.waiting = found[1]
            else:
                self._held_here = {k: t for k, t in self._held_here.items() if t > now}
                self.waiting = len(self._held_here)

    def change(self, now: float, step: Step) -> CircuitState | None:
        """Take a step, from the latest state. Return the state before it, if it made a change."""
        self.read(now)
        with self._lock:
            for _ in range(5):  # if it is this contended, others are recording much the same
                before = self.state
                if (after := step(before)) == before:
                    break
                text = after._replace(changed=now).dumps()
                found = settings.ledger.ask(lambda s: s.swap(self.name, self._stored, text))  # noqa: B023
                if found is None or found[0]:
                    self.state, self._has_strayed = after, found is None
                    self._stored = found[1] if found else self._stored
                    if after.last_outage != before.last_outage:
                        settings.ledger.ask(lambda s: outages.add(s, self.name, after))
                    return before
                self._take(found[1])
        return None

    def take_successes(self, now: float) -> list[Success]:
        self.successes_recorded_at = now
        with self._lock:
            return [self.successes.popleft() for _ in range(len(self.successes))]

    def count_as_waiting(self, id: str, due: float) -> bool:
        """Return whether the ledger has both the job and the state, as a waker needs."""
        if settings.ledger.ask(lambda shared: shared.hold(self.name, [id], due + GRACE)):
            return self.is_in_ledger
        if len(self._held_here) < 100_000:
            with self._lock:
                self._held_here[id] = due + FRESH  # no longer, since another process may take it
            self.waiting = max(len(self._held_here), self.waiting)
        return False

    def count_as_done(self, id: str, now: float) -> None:
        self._forget(id)
        self.refresh(now)

    def stop_counting(self, id: str, now: float) -> None:
        """As `count_as_done`, for any job that has ended. It costs nothing while none waits."""
        self.read(now)
        if self.waiting:
            self._forget(id)

    def _forget(self, id: str) -> None:
        settings.ledger.ask(lambda shared: shared.hold(self.name, [id], 0))
        with self._lock:
            self._held_here.pop(id, None)

    def _take(self, text: str | None) -> None:
        if text != self._stored or self._has_strayed:
            self.state, self._stored, self._has_strayed = CircuitState.loads(text), text, False


class Circuits(dict[str, SharedCircuit]):
    """By name, each made when it is first asked for."""

    def __init__(self) -> None:
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._in_child)

    def __missing__(self, name: str) -> SharedCircuit:
        if len(self) >= MAX_UPSTREAMS:  # a healthy one goes first
            every = list(self.values())
            self.pop(min(every, key=lambda each: len(each.state.history)).name, None)
        return self.setdefault(name, SharedCircuit(name))

    def _in_child(self) -> None:
        for circuit in self.values():
            circuit._lock = threading.RLock()
            circuit.successes.clear()  # the parent records them


circuits = Circuits()
