"""Builds and sends reports. All that we know of sentry-sdk's insides is in this file.

The SDK is never imported first: an application that has not loaded it has no client.
"""

import sys
from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any, NamedTuple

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


def _client() -> Any:
    sdk = sys.modules.get("sentry_sdk")
    client = sdk and sdk.get_client()
    return client if client and client.is_active() else None


def send(report: Report, handled: bool) -> bool:
    if (client := _client()) is None:
        return False
    import sentry_sdk

    error = report.failure.error
    event: Any = {"level": "error"}
    event["exception"] = _scrubbed(
        _exceptions(client, error, {"type": "frequent_failure", "handled": handled})
    )
    _label(event, report)
    allow_again(error)
    hint = {"exc_info": (type(error), error, error.__traceback__)}
    return sentry_sdk.capture_event(event, hint) is not None


def convert(event: Any, error: BaseException, report: Report) -> None:
    """Make a report of an event that Sentry built for `error`."""
    complete_chain(event, error)
    event.update({key: _scrubbed(event[key]) for key in ("exception", "logentry") if key in event})
    _label(event, report)


def complete_chain(event: Any, error: BaseException) -> None:
    """Put in the causes that Sentry did not follow past a wrapper."""
    from sentry_sdk.serializer import serialize
    from sentry_sdk.utils import handle_in_app

    if not _open_wrappers(error):
        return
    client = _client()
    options, mechanism = client.options, mechanism_of(event)
    part: Any = {"exception": _exceptions(client, error, mechanism)}
    # `before_send` comes after the SDK has done these three, so they fall to us.
    handle_in_app(part, *(options[k] for k in ("in_app_exclude", "in_app_include", "project_root")))
    if scrubber := options.get("event_scrubber"):
        scrubber.scrub_event(part)
    event["exception"] = serialize(part, max_value_length=options["max_value_length"])["exception"]


def mechanism_of(event: Any) -> dict[str, Any]:
    """How the outermost exception was caught."""
    values = event.get("exception", {}).get("values") or [{}]
    mechanism = values[-1].get("mechanism") or {}
    return {"type": mechanism.get("type", "generic"), "handled": mechanism.get("handled", True)}


def _open_wrappers(error: BaseException) -> bool:
    found = False
    for link in follow(error, lambda e: e.__context__ if e.__cause__ is None else e.__cause__):
        for leaf in leaves(link):
            if isinstance(leaf, FrequentFailureError):
                leaf.__suppress_context__ = found = True
    return found


def _exceptions(client: Any, error: BaseException, mechanism: dict[str, Any]) -> dict[str, Any]:
    from sentry_sdk.utils import exceptions_from_error_tuple

    def values(of: BaseException) -> list[dict[str, Any]]:
        exc_info = type(of), of, error.__traceback__
        return exceptions_from_error_tuple(exc_info, client.options, mechanism)

    _open_wrappers(error)
    with Shield("reading an exception"):  # too deep for the SDK, or of a shape that trips it
        return {"values": values(error)[-_MAX_EXCEPTIONS:]}
    [only] = values(CauseAsText(message_of(error)))
    return {"values": [{**only, "type": type(error).__name__, "module": type(error).__module__}]}


def _scrubbed(part: Any) -> Any:
    """Messages, and the variables of each frame, which repeat the same URLs."""
    if isinstance(part, str):
        return scrub(part)
    if isinstance(part, (list, tuple)):
        return [_scrubbed(item) for item in part]
    if isinstance(part, BaseException):  # among a log record's parameters
        return message_of(part)
    if not isinstance(part, dict):
        return part
    if "abs_path" in part:  # a frame, whose source lines must stay as they are
        return {**part, "vars": _scrubbed(part["vars"])} if "vars" in part else part
    return {key: _scrubbed(value) for key, value in part.items()}


def _label(event: "Event", report: Report) -> None:
    failure = report.failure
    job = scrub(failure.job)
    line = f"{job} {report.why}"
    if report.number > 1:
        line += f" ({report.number:,} times this hour)"
    values = event.get("exception", {}).get("values")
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


def allow_again(error: BaseException) -> None:
    """Sentry's Dedupe remembers an exception even if its event was dropped. Make it forget."""
    vars(error).pop("_handled_by_sentry", None)  # 3.x
    dedupe = (client := _client()) and client.get_integration("dedupe")
    if last_seen := getattr(dedupe, "_last_seen", None):  # 2.x
        last_seen.set(None)


def outside_the_hook(action: Callable[[], object]) -> None:
    """Sentry ignores captures made inside a processor, which it tells by a context variable."""
    Context().run(action)


def has_integration(name: str) -> bool:
    return (client := _client()) is not None and client.get_integration(name) is not None


def flush() -> None:
    if client := _client():
        with Shield("flushing Sentry"):
            client.flush()


def start_transport() -> None:
    """Python 3.12 cannot start the transport's thread at exit, when held failures are sent."""
    if sys.version_info[:2] == (3, 12) and (client := _client()):
        client.flush(timeout=0.001)
