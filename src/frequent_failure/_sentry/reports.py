"""Builds reports, and mends the events that have a wrapper in their chain."""

from typing import Any, NamedTuple, Protocol

from .._base.log import log_and_suppress
from .._base.records import Outcome
from .._base.redaction import scrub
from .._base.text import message_of
from .._classify.origin import origin_of
from .._settings import settings
from . import preview, sdk
from .thinning import IN_FULL, kind_of, thinned

# Sentry refuses an event over a megabyte, and a group may have thousands of members.
_MAX_EXCEPTIONS = 50


class Subject(Protocol):
    """The failure that a report is about."""

    error: BaseException
    job: str
    id: str | None
    attempt: int
    cause: str


class Report(NamedTuple):
    outcome: Outcome
    why: str
    #: The failed calls that it stands for.
    calls: int = 1
    handled: bool = True
    #: What Sentry was given, if that is more than the failure's own error.
    shown: BaseException | None = None
    #: The facts of an upstream's outage, if it is about that and not about one job.
    outage: dict[str, Any] | None = None
    #: What the outages in one issue have in common.
    issue: str = ""


def send(failure: Subject, report: Report) -> bool | None:
    """Return whether it went, or in a preview would have, and `None` if it is thinned out."""
    if not sdk.client():
        return False
    if report.outage:
        kind = f"{report.outcome} {report.issue}"
    else:
        kind = kind_of(failure.job, failure.cause, failure.error, report.outcome)
    if settings.preview:  # counted apart, or it would thin out the reports of other workers
        return thinned(f"preview {kind}", _count_for_a_preview)
    return thinned(kind, lambda count: _capture(failure, report, count))


def _count_for_a_preview(count: int) -> bool:
    preview.count(0, 1)
    return True


def _capture(failure: Subject, report: Report, count: int) -> bool:
    """`count` is its place among this hour's like reports. Return whether the SDK took it."""
    error = failure.error if report.shown is None else report.shown
    job = scrub(failure.job)
    times = f"at least {count:,} times this hour"
    line = f"{job} {report.why}" + (f" ({times})" if count > 1 else "")
    values = _entries(error, {"type": "frequent_failure", "handled": report.handled})
    event: Any = {
        "level": "error",
        "exception": {"values": values},
        "fingerprint": ["frequent_failure", job, failure.cause],
        "transaction": job,
        "logentry": {"formatted": line},
        "tags": {
            "frequent_failure.job": job,
            "frequent_failure.attempts": str(failure.attempt),
            "frequent_failure.outcome": report.outcome,
        },
        "contexts": {
            "frequent_failure": {
                "why": line,
                "calls": report.calls,
                "count": count,
                "job_id": failure.id,
            }
        },
    }
    origin = origin_of(failure.error)
    host = origin.host or (report.outage or {}).get("host")
    where = {"frequent_failure.host": host, "frequent_failure.status": origin.status}
    event["tags"].update({name: str(value) for name, value in where.items() if value})
    if outage := report.outage:
        event["fingerprint"] = ["frequent_failure", "upstream", report.issue]
        event["transaction"] = event["tags"]["frequent_failure.upstream"] = outage["upstream"]
        event["logentry"]["formatted"] = report.why
        event["contexts"]["frequent_failure"] = {"why": report.why, **outage}
    unwrap_entries(event)
    # Sentry's title is the first line, and would mislead unless this is one event for one death.
    notes = [report.why] if report.outcome != "gave_up" or report.calls > 1 else []
    if count > IN_FULL:
        notes.append(times)
    if notes:
        values[-1]["value"] = f"[{'; '.join(notes)}] {values[-1]['value']}"
    return sdk.capture(event, error)


def unwrap_entries(event: Any) -> None:
    """Take the wrappers out of an event's chain, so that it reads as it would without them."""
    values = event.get("exception", {}).get("values", [])
    for place in range(len(values) - 1, 0, -1):
        wrapper, original = values[place], values[place - 1]
        if wrapper.get("type") != "FrequentFailureError" or _origin(wrapper) != _origin(original):
            continue
        wrapper.update({key: original.get(key) for key in ("type", "module", "value")})
        del values[place - 1]
        gap = original["mechanism"].get("exception_id")
        for ids in (value["mechanism"] for value in values if gap):
            ids.update(
                {k: ids[k] - 1 for k in ("exception_id", "parent_id") if ids.get(k, 0) >= gap}
            )


def _origin(entry: Any) -> object:
    frame = entry.get("stacktrace", {}).get("frames", [{}])[-1]
    return frame.get("abs_path"), frame.get("lineno")


def _entries(error: BaseException, mechanism: dict[str, Any]) -> list[Any]:
    """Without secrets or variables, which hold the job's arguments, and secrets in pieces."""
    values = None
    with log_and_suppress("reading an exception"):  # too deep for the SDK, or of an odd shape
        values = sdk.describe(error, error.__traceback__, mechanism)[-_MAX_EXCEPTIONS:]
    if values is None:
        values = sdk.describe(Exception(message_of(error)), error.__traceback__, mechanism)
        values[0].update(type=type(error).__name__, module=type(error).__module__)
    for value in values:
        value["value"] = scrub(value.get("value") or "")
        stack = value.pop("stacktrace", None)
        if isinstance(stack, dict):  # and not the SDK's marker for one that is too long
            frames = [{k: v for k, v in frame.items() if k != "vars"} for frame in stack["frames"]]
            value["stacktrace"] = {**stack, "frames": frames}
    return values
