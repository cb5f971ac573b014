"""Tells Sentry of jobs that wait, once an hour for the fleet, and tells the log when they go on."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from .._base.log import log, log_and_suppress
from .._base.records import Decision
from .._base.text import counted, one_line
from .._core import outcomes
from .._core.failure import Failure
from .._sentry import reports, sdk
from .._settings import settings
from .circuit import ALERT_EVERY, CircuitState
from .shared import circuits
from .upstream import Upstream


def send(upstream: Upstream, name: str, function: str, failure: Failure, since: float) -> bool:
    """Return whether this outage has had its alert, now or earlier."""
    circuit, now = circuits[name], time.time()
    before: CircuitState | None = circuit.state
    if settings.preview:  # which must not take the turn of a worker that would send it
        if now < circuit.state.held_until:
            return False
        if settings.ledger.bump({f"preview alert {name}": ALERT_EVERY}) != [1]:
            return True
    else:
        before = circuit.change(now, lambda state: state.alerted(now))
    if before is None:
        return now < circuit.state.last_alert + ALERT_EVERY
    circuit.refresh(now)  # for the count of jobs that wait
    functions = sorted(before.jobs if before.down_since else [function])
    # While other functions get through, the fault may well lie with something else that these use.
    others = {each.function for each in before.history if each.successes and each.last > since}
    subject = f"{', '.join(functions)} has been failing" if others else f"{name} has been down"
    why = f"{subject} for {_span(now - since)}, with {counted(circuit.waiting, 'job')} waiting"
    facts = {
        "upstream": name,
        "host": before.cause.partition(" from ")[2] or None,
        "down_since": datetime.fromtimestamp(since, UTC).isoformat(timespec="seconds"),
        "jobs": functions,
        "waiting": circuit.waiting,
    }
    report = reports.Report(
        "upstream_down", f"{why}: {before.cause}", outage=facts, issue=upstream.issue
    )
    sent: bool | None = False
    with log_and_suppress("reporting an outage"):
        sent = reports.send(failure, report)
    if was_dropped := sent is False and sdk.client():  # the next failure tries again
        circuit.change(now, lambda state: state._replace(last_alert=before.last_alert))
    outcomes.record(failure, "upstream_down", f"found that {why}", reported=bool(sent))
    return not was_dropped


def tell_of_recovery(name: str, function: str, state: CircuitState) -> None:
    since, until, backlog = state.last_outage
    message = (
        f"{name} is back after {_span(until - since)}, and {counted(int(backlog), 'job')} waited"
    )
    log.warning("%s", one_line(message))
    decision = Decision(function, state.cause, message, 0, "recovered")
    outcomes.tell(replace(decision, count=int(backlog), upstream=name))


def _span(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
