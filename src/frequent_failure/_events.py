"""Builds and sends reports."""

from typing import TYPE_CHECKING, Any, NamedTuple

from . import _sdk
from ._chains import follow, leaves
from ._error import CauseAsText, FrequentFailureError
from ._failure import Failure
from ._log import Shield
from ._records import Outcome
from ._text import message_of, scrub

if TYPE_CHECKING:
    from sentry_sdk.types import Event

OUTCOME_TAG = "frequent_failure.outcome"
#: The reports in an hour, for one job and cause, that are sent before any are thinned out.
IN_FULL = 10
# Sentry refuses an event over a megabyte, and a group may have thousands of members.
_MAX_EXCEPTIONS = 50


class Report(NamedTuple):
    failure: Failure
    outcome: Outcome
    why: str
    calls: int
    #: Its place among this hour's reports for the job and cause, thinned ones included.
    number: int


def send(report: Report, handled: bool) -> bool:
    if (client := _sdk.client()) is None:
        return False
    import sentry_sdk

    error = report.failure.error
    values = _values(client, error, {"type": "frequent_failure", "handled": handled})
    event: Any = {"level": "error", "exception": {"values": values}}
    convert(event, error, report)
    _sdk.allow_again(error)
    hint = {"exc_info": (type(error), error, error.__traceback__)}
    sent = sentry_sdk.capture_event(event, hint) is not None
    if sent and handled:
        _sdk.outlast_a_pool()
    return sent


def convert(event: Any, error: BaseException, report: Report) -> None:
    """Make a report of an event for `error`."""
    add_causes(event, error)
    _clean(_values_in(event))
    if "logentry" in event:
        event["logentry"] = _scrubbed(event["logentry"])
    _label(event, report)


def add_causes(event: Any, error: BaseException) -> None:
    """Put in the causes that Sentry did not follow past a wrapper. The rest stays as it is."""
    from sentry_sdk.utils import handle_in_app

    values = _values_in(event)
    wrappers = [
        leaf
        for link in follow(
            error, lambda e: e.__cause__ if e.__suppress_context__ else e.__context__
        )
        for leaf in leaves(link)
        if isinstance(leaf, FrequentFailureError)
    ]
    places = [v for v in reversed(values) if v.get("type") == FrequentFailureError.__name__]
    for wrapper, value in zip(wrappers, places, strict=False):
        cause = wrapper.__cause__
        followed = wrapper.__suppress_context__ or wrapper.__context__ is cause
        if cause is None or followed or len(values) >= _MAX_EXCEPTIONS:
            continue
        client = _sdk.client()
        causes = _clean(_values(client, cause, mechanism_of(event)))
        _renumber(causes, value, values)
        # `before_send` comes after the SDK has marked the application's frames.
        rules = (client.options[k] for k in ("in_app_exclude", "in_app_include", "project_root"))
        handle_in_app({"exception": {"values": causes}}, *rules)
        values[:0] = causes
        wrapper.__suppress_context__ = True  # so that it counts as followed from now on
        add_causes(event, error)  # those causes may end in a wrapper too
        return


def _renumber(causes: list[Any], parent: Any, others: list[Any]) -> None:
    """Where the SDK ties exceptions into a tree by their ids, hang `causes` under `parent`."""
    if (parent_id := (parent.get("mechanism") or {}).get("exception_id")) is None:
        return
    first = 1 + max(value["mechanism"].get("exception_id", 0) for value in others)
    for place, value in enumerate(reversed(causes)):
        ids = value["mechanism"]
        ids["parent_id"] = first + ids.get("parent_id", place - 1) if place else parent_id
        ids.update(exception_id=first + ids.get("exception_id", place), type="chained")


def mechanism_of(event: Any) -> dict[str, Any]:
    """How the outermost exception was caught."""
    mechanism = (_values_in(event) or [{}])[-1].get("mechanism") or {}
    return {"type": mechanism.get("type", "generic"), "handled": mechanism.get("handled", True)}


def _values_in(event: Any) -> list[Any]:
    """An event's exceptions, from the root cause outward."""
    values: list[Any] = event.get("exception", {}).get("values", [])
    return values


def _values(client: Any, error: BaseException, mechanism: dict[str, Any]) -> list[Any]:
    from sentry_sdk.utils import exceptions_from_error_tuple

    def read(of: BaseException) -> list[Any]:
        exc_info = type(of), of, error.__traceback__
        return exceptions_from_error_tuple(exc_info, client.options, mechanism)

    with Shield("reading an exception"):  # too deep for the SDK, or of a shape that trips it
        return read(error)[-_MAX_EXCEPTIONS:]
    [only] = read(CauseAsText(message_of(error)))
    return [{**only, "type": type(error).__name__, "module": type(error).__module__}]


def _clean(values: list[Any]) -> list[Any]:
    for value in values:
        value["value"] = _scrubbed(value.get("value"))
        stack = value.pop("stacktrace", None)
        if isinstance(stack, dict):  # and not the SDK's marker for one that is too long
            # Variables hold the job's arguments, and a URL's secrets in pieces that no rule finds.
            frames = [{k: v for k, v in frame.items() if k != "vars"} for frame in stack["frames"]]
            value["stacktrace"] = {**stack, "frames": frames}
    return values


def _scrubbed(part: Any) -> Any:
    if isinstance(part, str):
        return scrub(part)
    if isinstance(part, (list, tuple)):
        return [_scrubbed(item) for item in part]
    if isinstance(part, dict):
        return {key: _scrubbed(value) for key, value in part.items()}
    return message_of(part) if isinstance(part, BaseException) else part


def _label(event: "Event", report: Report) -> None:
    failure = report.failure
    job = scrub(failure.job)
    line = f"{job} {report.why}"
    if report.number > 1:
        line += f" ({report.number:,} times this hour)"
    values = _values_in(event)
    if values and (report.outcome != "gave_up" or report.calls > 1 or report.number > IN_FULL):
        # Its title would mislead otherwise: this is not simply one event for one dead job.
        values[-1]["value"] = f"{values[-1].get('value', '')}\n{line}"
    event["fingerprint"] = ["frequent_failure", job, failure.cause]
    event.setdefault("transaction", job)
    event.setdefault("logentry", {"formatted": line})
    event.setdefault("tags", {}).update(
        {
            "frequent_failure.job": job,
            "frequent_failure.attempts": str(failure.attempt),
            OUTCOME_TAG: report.outcome,
        }
    )
    event.setdefault("contexts", {})["frequent_failure"] = {
        "why": line,
        "calls": report.calls,
        "count": report.number,
    }
