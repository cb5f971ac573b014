"""Keeps each upstream's `Health` in the ledger, and tells of its outages."""

import os
import random
import threading
import time
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from .._base.log import log, log_and_suppress
from .._base.records import Decision
from .._base.text import counted, one_line
from .._classify.origin import origin_of
from .._classify.root_cause import retry_after
from .._error.failure import Failure
from .._rules.outage import Health
from .._rules.upstream import Upstream
from .._rules.waits import MAX_WAIT
from .._sentry import events, sdk
from .._storage.ledger import MAX_UPSTREAMS
from . import outcomes
from .settings import settings

#: How old this process's copy of an upstream's state may be, in seconds. While it is down, a stale
#: copy would cost jobs a whole wait after it is back.
FRESH, FRESH_WHILE_DOWN = 1, 0.25
# A job that is due may sit in a backlog, and is still waiting.
_GRACE = 60


class _Tracker:
    """With no ledger, or a broken one, the copy here is all there is."""

    def __init__(self, name: str) -> None:
        self.name, self.health, self.waiting = name, Health(), 0
        self.last_success = self.let_by_at = self._read_at = 0.0
        self._stored: str | None = None
        self._held_here: dict[str, float] = {}
        self._lock = threading.RLock()

    def read(self, now: float) -> Health:
        if not 0 <= now - self._read_at < (FRESH_WHILE_DOWN if self.health.down_since else FRESH):
            self._read_at = now
            with self._lock:
                if found := settings.ledger.ask(lambda shared: shared.upstream(self.name, now)):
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
                    self.health = after
                    self._stored = found[1] if found else self._stored
                    return before
                self._take(found[1])
        return None

    def postpone(self, now: float, call: str, cost: float, has_gate: bool) -> float:
        wait = self.read(now).wait(now, self.waiting, cost, has_gate, random.random())
        until = now + wait + _GRACE
        is_stored = settings.ledger.ask(lambda shared: shared.hold(self.name, call, until))
        if not is_stored and len(self._held_here) < 100_000:
            with self._lock:
                self._held_here[call] = until
            self.waiting = max(len(self._held_here), self.waiting)
        return wait

    def _take(self, text: str | None) -> None:
        if text != self._stored:
            self.health, self._stored = Health.loads(text), text


_trackers: dict[str, _Tracker] = {}


def _tracker(name: str) -> _Tracker:
    if (tracker := _trackers.get(name)) is None:
        if len(_trackers) >= MAX_UPSTREAMS:  # a healthy one goes first
            every = list(_trackers.values())
            _trackers.pop(min(every, key=lambda each: len(each.health.failing)).name, None)
        tracker = _trackers.setdefault(name, _Tracker(name))
    return tracker


class Use(NamedTuple):
    """One call's use of an upstream."""

    upstream: Upstream
    name: str

    def admits(self, call: str) -> bool:
        """Whether a job may run now, if only as the probe."""
        tracker, now = _tracker(self.name), time.time()
        health = tracker.read(now)
        if not health.holds(now, self.upstream.hold_for):
            return not health.pauses(now)
        return tracker.change(now, lambda health: health.probed(now, call)) is not None

    def ticket(self) -> str | None:
        """For `wait_if_held`, in another process, which can know only what a ledger tells it."""
        return f"{self.upstream.hold_for} {self.name}" if settings.ledger.shared else None

    def succeeded(self, job: str) -> None:
        tracker, now = _tracker(self.name), time.time()
        tracker.last_success = now
        if tracker.read(now).failing:
            before = tracker.change(now, lambda health: health.succeeded(now, tracker.waiting))
            if before and before.down_since:
                message = f"{self.name} is back after {_span(now - before.down_since)}"
                message += f", with {counted(tracker.waiting, 'job')} waiting"
                log.warning("%s", one_line(message))
                facts = None, False, tracker.waiting, None, self.name
                outcomes.tell(Decision(job, before.cause, message, 0, "recovered", *facts))

    def failed(self, failure: Failure, call: str) -> bool:
        """Return whether the upstream is to blame, so that the job should spend no attempt."""
        tracker, now = _tracker(self.name), time.time()
        cause, limit = str(origin_of(failure.error)), min(retry_after(failure.error), MAX_WAIT)
        was_limited = call in tracker.read(now).limited  # a job that always is must end

        def step(health: Health) -> Health:
            health = health.failed(now, call, failure.job[:200], cause, tracker.last_success)
            return health.was_limited(now + limit, call) if limit else health

        before = tracker.change(now, step)
        if before and not before.down_since and tracker.health.down_since:
            log.warning("%s is down, so its jobs wait: %s", *map(one_line, (self.name, cause)))
        self._alert(tracker, failure, now)
        is_limited = bool(limit) and not (was_limited or tracker.health.down_since)
        return is_limited or tracker.health.holds(now, self.upstream.hold_for)

    def postpone(self, call: str, cost: float, has_gate: bool) -> float:
        """Count the job as waiting, and return for how long."""
        return _tracker(self.name).postpone(time.time(), call, cost, has_gate)

    def _alert(self, tracker: _Tracker, failure: Failure, now: float) -> None:
        before = tracker.change(now, lambda health: health.alerted(now, self.upstream.alert_after))
        if before is None:
            return
        since = datetime.fromtimestamp(before.down_since, timezone.utc)
        why = f"{self.name} has been down for {_span(now - before.down_since)}"
        why += f", with {counted(tracker.waiting, 'job')} waiting"
        facts = {
            "upstream": self.name,
            "down_since": since.isoformat(timespec="seconds"),
            "jobs": sorted(before.jobs),
            "waiting": tracker.waiting,
        }
        sent = False
        with log_and_suppress("reporting an outage"):
            report = events.Report("upstream_down", why, outage=facts)
            sent = bool(sdk.client()) and not sdk.rate_limit()[1] and events.send(failure, report)
        if sdk.client() and not sent:  # the next probe tries again
            tracker.change(now, lambda health: health._replace(last_alert=before.last_alert))
        outcomes.record(failure, "upstream_down", f"found that {why}", reported=sent)


def wait_if_held(ticket: str, id: str, cost: float) -> float:
    """How long to put back the job that carries this `Run.ticket`, or 0 if it should go on to its
    run. It is counted as waiting. `cost` is the seconds of a worker's time that this takes."""
    hold_for, name = ticket.split(" ", 1)
    tracker, now = _tracker(name), time.time()
    health = tracker.read(now)
    if not (health.holds(now, float(hold_for)) or health.pauses(now)):
        return 0
    # Its run claims the probe. Until we can read of that, any others would be sent in vain.
    if health.probed(now, id) != health and not 0 <= now - tracker.let_by_at < FRESH_WHILE_DOWN:
        tracker.let_by_at = now
        return 0
    return tracker.postpone(now, id, cost, has_gate=True)


def _span(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))


def reset() -> None:
    _trackers.clear()


def _in_child() -> None:
    for tracker in _trackers.values():
        tracker._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
