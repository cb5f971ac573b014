"""Puts a held task back in the worker's main process, for a fraction of the cost of a run."""

from datetime import datetime, timedelta, timezone
from typing import Any

from .. import log_and_suppress, wait_if_held

#: The header that holds a postponed task's `Run.ticket`.
TICKET = "frequent_failure_ticket"
#: The seconds of a worker's time that it takes to put a task back: here, and in the pool.
COST, COST_OF_A_RUN = 0.0015, 0.012


def renewed(headers: dict[str, Any]) -> dict[str, Any] | None:
    """The headers with which to put this task back, if its upstream still holds it."""
    # A task that goes on must not carry it into a retry, whose arguments may name another.
    if "id" not in headers or (ticket := headers.pop(TICKET, None)) is None:  # protocol 1 has none
        return None
    with log_and_suppress("asking after a held task"):
        headers.get("headers", {}).pop(TICKET, None)  # Sentry's copy
        now = datetime.now(timezone.utc)
        if not _may_be_over(headers, now) and (wait := wait_if_held(ticket, headers["id"], COST)):
            return {**headers, TICKET: ticket, "eta": (now + timedelta(seconds=wait)).isoformat()}
    return None


def _may_be_over(headers: dict[str, Any], now: datetime) -> bool:
    """Revoked or expired, which is for Celery to act on."""
    from celery.worker.state import revoked, revoked_stamps

    expires = headers.get("expires")
    return (
        headers["id"] in revoked
        or any(stamp in revoked_stamps for stamp in headers.get("stamped_headers") or ())
        or bool(expires and datetime.fromisoformat(expires).timestamp() < now.timestamp())
    )
