"""Lets a worker put a held job back without running it.

Only a run knows its job's upstream, so a postponed job carries a ticket that names it.
"""

import time

from .trackers import FRESH_WHILE_DOWN, Trackers

#: The least time for which a ticket is good, in seconds.
_LIFE = 600
# Apart from the runs' own: these never hear of a result but through the ledger, so a child that
# inherited one could take an outage for still going, and tell of it again.
_trackers = Trackers()
_started = time.time()


def issue(name: str, hold_for: float) -> str:
    return f"{time.time()} {hold_for} {name}"


def wait_if_held(ticket: str, id: str, cost: float) -> float:
    """How long to put back the job that carries this `Run.ticket`, or 0 if it should go on to its
    run. It is counted as waiting. `cost` is the seconds of a worker's time that this takes."""
    issued, hold_for, name = ticket.split(" ", 2)
    tracker, now = _trackers[name], time.time()
    health = tracker.read(now)
    # After a deploy, or in time, the job may name another. A run is dear, so with many it is rare.
    is_stale = float(issued) < max(_started, now - max(_LIFE, 400 * cost * tracker.waiting))
    is_held = health.holds(now, float(hold_for)) or health.pauses(now)
    if is_stale or not (is_held and tracker.is_shared):
        return 0
    # Its run claims the probe. Until we can read of that, any others would be sent in vain.
    if health.probed(now, id) != health and not 0 <= now - tracker.let_by_at < FRESH_WHILE_DOWN:
        tracker.let_by_at = now
        return 0
    return tracker.postpone(now, id, cost, has_gate=True)


def reset() -> None:
    global _started
    _trackers.clear()
    _started = time.time()
