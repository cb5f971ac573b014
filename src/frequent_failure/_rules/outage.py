"""The state of an upstream, and how each call changes it. All of it is pure.

Five different jobs in a row fail on it, and it is down. Its jobs are then postponed, but for a
probe now and then. The first success brings it up. `Retry-After`, or a person, may also hold it.
"""

import json
from typing import Any, NamedTuple

JOBS_IN_A_ROW = 5
ALERT_EVERY = 3600
#: No held job waits longer at a time, in seconds.
LONGEST_HOLD = 900
#: Held jobs that cannot be woken come back by themselves, at most this many a second.
_RETURNS_A_SECOND = 15
_REMEMBERED = 100


class Health(NamedTuple):
    #: When this last changed. A ledger that is full forgets the oldest.
    changed: float = 0
    #: The different calls that have failed since the last success, and the jobs' names.
    failing: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    #: Those that failed in an outage. If one fails again while others succeed, it is poison.
    suspects: tuple[str, ...] = ()
    cause: str = ""
    down_since: float = 0
    next_probe: float = 0
    last_alert: float = 0
    #: The end of a `Retry-After`, and the calls that were lately given one.
    limited_until: float = 0
    limited: tuple[str, ...] = ()
    held_until: float = 0
    #: When the last outage began and ended, and how many jobs were then waiting.
    last_outage: tuple[float, ...] = ()

    def dumps(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def loads(cls, text: str | None) -> "Health":
        fields = json.loads(text or "{}").items()
        known: Any = {k: tuple(v) if type(v) is list else v for k, v in fields if k in cls._fields}
        return cls(**known)

    def failed(self, now: float, call: str, job: str, cause: str, last_success: float) -> "Health":
        if call in self.suspects and not self.down_since:
            return self
        failing = _remember(self.failing, call)
        state = self._replace(failing=failing, jobs=_remember(self.jobs, job), cause=cause)
        # One that fails only some of its calls has such runs too, but seldom twice as long.
        needed = JOBS_IN_A_ROW if now - last_success > 1 else 2 * JOBS_IN_A_ROW
        if self.down_since or len(failing) < needed:
            return state
        return state._replace(down_since=now, next_probe=now + _probe_every(0), last_alert=0)

    def was_limited(self, until: float, call: str) -> "Health":
        limited = _remember(self.limited, call)
        return self._replace(limited_until=max(self.limited_until, until), limited=limited)

    def succeeded(self, now: float, waiting: int) -> "Health":
        if not self.down_since:
            return self._replace(failing=(), jobs=()) if self.failing else self
        suspects = tuple(dict.fromkeys(self.suspects + self.failing))[-_REMEMBERED:]
        ended = self._replace(suspects=suspects, last_outage=(self.down_since, now, waiting))
        return ended._replace(failing=(), jobs=(), down_since=0)

    def holds(self, now: float, hold_for: float) -> bool:
        """Whether it is down or held by hand, so that a job which fails on it spends no attempt."""
        return now < self.held_until or bool(self.down_since and now < self.down_since + hold_for)

    def pauses(self, now: float) -> bool:
        """Whether a `Retry-After` holds its jobs. In an outage, that only puts off the probe."""
        return not self.down_since and now < self.limited_until

    def lets_all_run(self, now: float) -> bool:
        return not self.down_since and now >= max(self.held_until, self.limited_until)

    def probe_interval(self, now: float) -> float:
        return _probe_every(now - self.down_since)

    def admits_probe(self, now: float, call: str) -> bool:
        # A call that has failed lately may be poison, so others get the first chance.
        due = self.next_probe + self.probe_interval(now) * (call in self.failing + self.suspects)
        return bool(self.down_since) and now >= max(due, self.limited_until, self.held_until)

    def probed(self, now: float, call: str) -> "Health":
        """A different state if `call` may go through as the probe."""
        if not self.admits_probe(now, call):
            return self
        return self._replace(next_probe=now + self.probe_interval(now))

    def alerted(self, now: float, alert_after: float) -> "Health":
        """A different state if an alert is due."""
        due = self.last_alert + ALERT_EVERY if self.last_alert else self.down_since + alert_after
        is_due = self.down_since and now >= max(due, self.held_until)
        return self._replace(last_alert=now) if is_due else self

    def long_wait(self, now: float, hold_for: float) -> float:
        """For a job that will be woken. No waker knows its `hold_for`, so the wait ends there."""
        left = self.down_since + hold_for - now
        return min(max(left, 1), LONGEST_HOLD) if self.down_since and left > 0 else LONGEST_HOLD

    def short_wait(self, now: float, waiting: int, has_gate: bool, chance: float) -> float:
        """For a job that must come back to ask. `chance` is random, from 0 to 1."""
        age = now - (self.down_since or min(self.changed or now, now))
        spread = max(2, waiting / _RETURNS_A_SECOND)
        # With no gate it calls the upstream each time, so each wait doubles.
        wait = max(spread, min(age / 20, 300) if has_gate else age) * (0.8 + 0.4 * chance)
        if now < self.limited_until:
            after_the_pause = self.limited_until - now + spread * chance
            wait = min(wait, after_the_pause) if has_gate else after_the_pause
        return min(wait, LONGEST_HOLD)


def _probe_every(age: float) -> float:
    return min(max(age, 1), max(5, min(age / 20, 60)))


def _remember(items: tuple[str, ...], item: str) -> tuple[str, ...]:
    return items if item in items else (*items, item)[-_REMEMBERED:]
