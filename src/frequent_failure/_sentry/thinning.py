"""Thins a flood of like reports, without hiding anything that Sentry has not heard of."""

from collections.abc import Callable

from .._base.records import Outcome
from .._classify.origin import origin_of
from .._ledger.ledger import HOUR
from .._settings import settings
from . import sdk

#: The like reports in an hour that are sent before any are thinned out.
IN_FULL = 10
#: While they go on, one is sent at least this often, in seconds.
LONGEST_SILENCE = 300
MAX_HOSTS = 20


def kind_of(job: str, cause: str, error: BaseException, outcome: Outcome) -> str:
    """What like reports have in common."""
    origin = origin_of(error)
    # The SDK learns of a rate limit only after it has taken some events, so each starts afresh.
    facts = outcome, origin.status, _counted_host(job, origin.host), sdk.rate_limit()[0]
    return " ".join(map(str, (*facts, cause, job)))


def thinned(key: str, send: Callable[[int], bool]) -> bool | None:
    """Call `send` with this hour's count. Return whether it went, or `None` if it is thinned."""
    if sdk.rate_limit()[1]:
        return False
    windows = {key: HOUR, f"lately {key}": LONGEST_SILENCE}
    count, lately = settings.ledger.bump(windows)
    # The first ten, then the 30th, 100th, 300th, 1,000th and so on.
    is_due = count <= IN_FULL or str(count).rstrip("0") in ("1", "3") or lately == 1
    if settings.thin and not is_due:
        return None
    sent = False
    try:
        sent = send(count)
    finally:
        if not sent:  # the next takes its place
            settings.ledger.bump(windows, -1)
    return sent


def _counted_host(job: str, host: str | None) -> str | None:
    """A job may call a host for each customer. Past `MAX_HOSTS`, the rest share a count."""
    if host is not None:
        windows = {f"host {host} {job}": HOUR, f"hosts {job}": HOUR}
        is_known, hosts = settings.ledger.bump(windows, 0)
        if not is_known:
            if hosts >= MAX_HOSTS:
                return "(other)"
            settings.ledger.bump(windows)
    return host
