"""A call's part in an upstream's outage: whether it may run, what it found, and the alert."""

import random
import time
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
from . import outcomes
from .trackers import Tracker, Trackers

_trackers = Trackers()


class Use(NamedTuple):
    """One call's use of an upstream."""

    upstream: Upstream
    name: str

    def admits(self, call: str) -> bool:
        """Whether a job may run now, if only as the probe."""
        tracker, now = _trackers[self.name], time.time()
        health = tracker.read(now)
        if not health.holds(now, self.upstream.hold_for):
            return not health.pauses(now)
        return tracker.change(now, lambda health: health.probed(now, call)) is not None

    def succeeded(self, job: str) -> None:
        tracker, now = _trackers[self.name], time.time()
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
        tracker, now = _trackers[self.name], time.time()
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

    def postpone(self, call: str, has_gate: bool, can_wake: bool) -> tuple[float, bool]:
        """Count the job as waiting. Return for how long, and whether it relies on being woken."""
        tracker, now = _trackers[self.name], time.time()
        health = tracker.read(now)
        wait = health.long_wait(now, self.upstream.hold_for)
        if can_wake and tracker.count_as_waiting(call, now + wait):
            return wait, True
        wait = health.short_wait(now, tracker.waiting, has_gate, random.random())
        tracker.count_as_waiting(call, now + wait)
        return wait, False

    def _alert(self, tracker: Tracker, failure: Failure, now: float) -> None:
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


def _span(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))


def reset() -> None:
    _trackers.clear()
