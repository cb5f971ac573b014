"""The Sentry client, and every use of its private parts.

The SDK is never imported first: an application that has not loaded it has no client.
"""

import inspect
import os
import sys
import time
from collections.abc import Callable
from contextvars import copy_context
from functools import cache, partial, wraps
from typing import Any

from .._base.log import log_and_suppress

#: In the hint of an event that we send ourselves, and need not judge.
OURS = "frequent_failure"
#: Each is given `send` and `send_as_ok`, and returns whether it has taken the check-in over.
on_failed_check_in: list[Callable[..., bool]] = []


def client() -> Any:
    sdk = sys.modules.get("sentry_sdk")
    found = sdk and sdk.get_client()
    return found if found and found.is_active() else None


def capture(event: Any, error: BaseException) -> bool:
    """Send an event of ours, even from inside a processor. Return whether the SDK took it."""
    import sentry_sdk
    from sentry_sdk.utils import disable_capture_event

    allow_again(error)
    _watch_forks()
    client()._frequent_failure_has_sent = True
    context = copy_context()
    context.run(disable_capture_event.set, False)
    hint = {"exc_info": (type(error), error, error.__traceback__), OURS: True}
    taken = context.run(sentry_sdk.capture_event, event, hint) is not None
    allow_again(error)  # our own mark drops the echoes, and leaves the attributes as they were
    return taken


def capture_as_an_integration_would(error: BaseException) -> None:
    import sentry_sdk
    from sentry_sdk.utils import event_from_exception

    mechanism = {"type": "generic", "handled": False}
    event, hint = event_from_exception(error, mechanism=mechanism)
    sentry_sdk.capture_event(event, hint)


@cache
def _watch_forks() -> None:
    """A report may be the only event that a worker's main process ever sends."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_renew_transport)


def _renew_transport() -> None:
    """With its parent's queue, a child would send the parent's events again, and its own first one
    would wake a thread that is not there. Nor may the two share a connection."""
    with log_and_suppress("renewing Sentry's transport"):
        transport: Any = (active := client()) and active.transport
        worker: Any = getattr(transport, "_worker", None)
        if hasattr(worker, "_thread"):
            transport._worker = worker.__class__(active.options["transport_queue_size"])
            transport._pool = transport._make_pool()


def sender(event: Any, hint: Any, is_processed: bool) -> Callable[[], object]:
    """A function that sends an event on from where a hook dropped it, with the scopes of now."""
    __tracebackhide__ = True
    from sentry_sdk import Scope, utils

    active, context = client(), copy_context()
    if active.options["attach_stacktrace"] and event.keys().isdisjoint({"exception", "threads"}):
        # The SDK has yet to add it, and would take that of the later call.
        names = inspect.signature(utils.current_stacktrace).parameters
        options = {name: active.options[name] for name in names if name in active.options}
        stack = utils.current_stacktrace(**options)
        event["threads"] = {"values": [{"stacktrace": stack, "crashed": False, "current": True}]}

    def send() -> None:
        if not is_processed and (exc_info := hint.get("exc_info")):
            allow_again(exc_info[1])
        # The scopes' data is in the event already. An empty one only runs their processors.
        active.capture_event(event, {**hint, OURS: True}, None if is_processed else Scope())

    return lambda: context.run(send)


def rate_limit() -> tuple[float, bool]:
    """When the last limit that Sentry set on errors ends, and whether it is still in force."""
    limits = getattr(client().transport, "_disabled_until", {})
    until = max((limits[kind].timestamp() for kind in (None, "error") if kind in limits), default=0)
    return until, until > time.time()


def watch_check_ins() -> None:
    """SDK 3 shows a check-in to no hook that we have."""
    if "sentry_sdk" in sys.modules:
        _patch_check_ins()


@cache
def _patch_check_ins() -> None:
    from sentry_sdk.client import _Client

    original: Any = _Client.capture_event

    @wraps(original)
    def capture_event(self: Any, event: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if event.get("type") == "check_in" and event.get("status") == "error":
            with log_and_suppress("judging a check-in"):
                ok = {**event, "status": "ok"}
                sends = [partial(original, self, each, *args, **kwargs) for each in (event, ok)]
                if any(take_over(*sends) for take_over in on_failed_check_in):
                    return event["check_in_id"]
        return original(self, event, *args, **kwargs)

    _Client.capture_event = capture_event  # type: ignore[method-assign]


def unmonitored(function: Any) -> object:
    """The SDK's monitor for arq's cron jobs does not say what it wraps."""
    if getattr(function, "__name__", "") == "_sentry_cron_coroutine":
        return inspect.getclosurevars(function).nonlocals["coroutine"]
    return function


def allow_again(error: BaseException) -> None:
    """Sentry's Dedupe remembers an exception even if its event was dropped. Make it forget."""
    vars(error).pop("_handled_by_sentry", None)  # 3.x
    dedupe = (active := client()) and active.get_integration("dedupe")
    if last_seen := getattr(dedupe, "_last_seen", None):  # 2.x
        last_seen.set(None)


def describe(error: BaseException, traceback: Any, mechanism: dict[str, Any]) -> list[Any]:
    """The entries that the SDK would make for this exception, from the root cause outward."""
    from sentry_sdk.utils import exceptions_from_error_tuple

    return exceptions_from_error_tuple((type(error), error, traceback), client().options, mechanism)


def skip_frames(will_be_dropped: Callable[[BaseException], bool]) -> None:
    """The SDK builds every frame of a chain before any hook runs, which is most of what a hidden
    failure costs. This client has our hook, so spare it all but one. Only speed depends on this."""
    if active := client():
        active._frequent_failure_drops = will_be_dropped
        _patch_frames()


@cache
def _patch_frames() -> None:
    from sentry_sdk import utils

    original = utils.exceptions_from_error_tuple

    def exceptions_from_error_tuple(exc_info: Any, *args: Any, **kwargs: Any) -> Any:
        kind, error, entry = exc_info
        will_be_dropped = getattr(client(), "_frequent_failure_drops", None)
        if will_be_dropped and will_be_dropped(error):
            while entry and entry.tb_next:
                entry = entry.tb_next
            exc_info = kind, Exception(str(error)), entry
        return original(exc_info, *args, **kwargs)

    utils.exceptions_from_error_tuple = exceptions_from_error_tuple


def has_integration(name: str) -> bool:
    return (active := client()) is not None and active.get_integration(name) is not None


def makes_events_of_logs() -> bool:
    logs = (active := client()) and active.get_integration("logging")
    return any(getattr(logs, name, None) for name in ("_event_handler", "_handler"))  # in 3, in 2


def flush() -> None:
    if active := client():
        with log_and_suppress("flushing Sentry"):
            active.flush()


def flush_reports() -> None:
    """Only if we have sent one since, because a flush waits for the application's events too."""
    if (active := client()) and vars(active).pop("_frequent_failure_has_sent", False):
        flush()


def when_a_child_exits(action: Callable[[], object]) -> None:
    """The children of `multiprocessing` skip `atexit`, and with it Sentry's last flush."""
    if in_a_child():
        sys.modules["multiprocessing.util"].Finalize(None, action, exitpriority=0)


def in_a_child() -> bool:
    return "multiprocessing.util" in sys.modules and bool(
        sys.modules["multiprocessing"].parent_process()
    )


def outlast_a_pool() -> None:
    """A pool may end its child as soon as it has the job's error, before the report is out."""
    asyncio = sys.modules.get("asyncio")
    if asyncio and asyncio._get_running_loop():  # which a flush would block
        _flush_at_exit(os.getpid())
    else:
        flush()


@cache
def _flush_at_exit(pid: int) -> None:
    when_a_child_exits(flush)
