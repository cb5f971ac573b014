"""This process's copy of each upstream's `Health`, kept in step with the ledger."""

import os
import threading
from collections.abc import Callable

from .._rules.outage import Health
from .._storage.ledger import MAX_UPSTREAMS
from .settings import settings

#: How old this process's copy of an upstream's state may be, in seconds. While it is down, a stale
#: copy would cost jobs a whole wait after it is back.
FRESH, FRESH_WHILE_DOWN = 1, 0.25
# A job that is due may sit in a backlog, and is still waiting.
GRACE = 60


class Tracker:
    """With no ledger, or a broken one, the copy here is all there is."""

    def __init__(self, name: str) -> None:
        self.name, self.health, self.waiting = name, Health(), 0
        self.last_success = self._read_at = 0.0
        self._stored: str | None = None
        #: A change was made here that the ledger could not be told of.
        self._has_strayed = False
        self._held_here: dict[str, float] = {}
        self._lock = threading.RLock()

    def read(self, now: float) -> Health:
        if not 0 <= now - self._read_at < (FRESH_WHILE_DOWN if self.health.down_since else FRESH):
            self._read_at = now
            with self._lock:
                found = settings.ledger.ask(lambda shared: shared.upstream(self.name, now))
                if found:
                    self._take(found[0])
                    self.waiting = found[1]
                else:
                    self._held_here = {k: t for k, t in self._held_here.items() if t > now}
                    self.waiting = len(self._held_here)
        return self.health

    def change(self, now: float, step: Callable[[Health], Health]) -> Health | None:
        """Take a step, from the latest state. Return the state before it, if it made a change."""
        self.read(now)
        with self._lock:
            for _ in range(5):  # if it is this contended, others are recording much the same
                before = self.health
                if (after := step(before)) == before:
                    break
                text = after._replace(changed=now).dumps()
                found = settings.ledger.ask(lambda s: s.swap(self.name, self._stored, text))  # noqa: B023
                if found is None or found[0]:
                    self.health, self._has_strayed = after, found is None
                    self._stored = found[1] if found else self._stored
                    return before
                self._take(found[1])
        return None

    def count_as_waiting(self, call: str, due: float) -> bool:
        """Return whether the ledger has both the job and the state, as a waker needs."""
        until = due + GRACE
        if settings.ledger.ask(lambda shared: shared.hold(self.name, [call], until)):
            return self._stored is not None and not self._has_strayed
        if len(self._held_here) < 100_000:
            with self._lock:
                self._held_here[call] = until
            self.waiting = max(len(self._held_here), self.waiting)
        return False

    def _take(self, text: str | None) -> None:
        if text != self._stored or self._has_strayed:
            self.health, self._stored, self._has_strayed = Health.loads(text), text, False


class Trackers(dict[str, Tracker]):
    """By name, each made when it is first asked for."""

    def __init__(self) -> None:
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._in_child)

    def __missing__(self, name: str) -> Tracker:
        if len(self) >= MAX_UPSTREAMS:  # a healthy one goes first
            every = list(self.values())
            self.pop(min(every, key=lambda each: len(each.health.failing)).name, None)
        return self.setdefault(name, Tracker(name))

    def _in_child(self) -> None:
        for tracker in self.values():
            tracker._lock = threading.RLock()
