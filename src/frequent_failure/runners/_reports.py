"""What no rule sees, and so an adapter tells of: a job that is dropped, killed or stranded."""

import time
from collections.abc import Mapping
from typing import Any

from .._base.log import log, log_and_suppress
from .._base.text import message_of
from .._core import outcomes
from .._core.failure import Failure
from .._core.kills import failure_by_a_kill
from .._ledger.ledger import KEEP
from .._sentry.reports import Report
from .._settings import settings
from .._upstreams.gate import upstream_calls

#: How long a mover fails before that is reported, in seconds.
REPORT_AFTER = 60


class JobExpiredError(Exception):
    __module__ = "frequent_failure"


def report_expired(
    name: str,
    attempts: int,
    id: str | None = None,
    function: object = None,
    args: tuple[Any, ...] | None = None,
    kwargs: Mapping[str, Any] | None = None,
) -> None:
    """We kept quiet for a retry, and the runner has now dropped that.

    The job's function and arguments lead to its upstream, whose alert may stand for this report.
    """
    error = JobExpiredError("the runner dropped the job's retry before it could run")
    failure, is_covered = Failure(error, name, id=id, attempt=attempts), False
    with log_and_suppress("asking after an upstream"):
        for call in upstream_calls(function, args, kwargs or {}):
            is_covered = is_covered or call.answers_for_expiry(failure)
            call.has_ended(id)
    outcomes.give_up(failure, was_waiting=not attempts, handled=False, send=not is_covered)


def forget_held(
    id: str | None, function: object, args: tuple[Any, ...] | None, kwargs: Mapping[str, Any] | None
) -> None:
    """The job was cancelled, so it waits for its upstreams no more."""
    with log_and_suppress("counting the jobs that wait"):
        for call in upstream_calls(function, args, kwargs or {}):
            call.has_ended(id)


def report_killed(
    name: str,
    id: str | None,
    attempt: int,
    why: str,
    *,
    will_rerun: bool = False,
    function: object = None,
) -> None:
    """A run was ended from outside. If the job `will_rerun`, that is hidden as any failure is, up
    to the `report_after` of its `function`."""
    failure = failure_by_a_kill(name, id, why, function)
    failure.attempt = attempt
    if will_rerun:
        outcomes.hide(failure, None)
    else:
        outcomes.give_up(failure, handled=False)


class KilledRuns:
    """Counts them for a runner that hands a killed job out again just as it was. With no ledger,
    each worker counts alone."""

    def __init__(self, delivery: str) -> None:
        self._window = {f"killed {delivery}": KEEP}

    def get(self) -> int:
        return settings.ledger.bump(self._window, 0)[0]

    def set(self, count: int) -> None:
        settings.ledger.bump(self._window, count - self.get())


class Mover:
    """Watches whatever moves due jobs from a delay of ours to their queue. While that fails they
    are stranded, and their failures have been hidden."""

    def __init__(self, place: str) -> None:
        self._place = place
        self._first_failed = self._last_failed = self._reported = 0.0

    def failed(self, fault: BaseException) -> None:
        now = time.time()
        if now - self._last_failed > REPORT_AFTER / 2:
            self._first_failed = now
        self._last_failed = now
        why = "cannot move its jobs to their queue, so they do not run"
        if now - self._first_failed >= REPORT_AFTER and now - self._reported >= 3600:
            self._reported = now
            outcomes.report(Failure(fault, self._place), Report("still_failing", why))
        else:
            log.warning("%s %s: %s", self._place, why, message_of(fault))
