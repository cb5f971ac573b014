"""The Sentry client, and what it takes to get an event through it.

The SDK is never imported first: an application that has not loaded it has no client.
"""

import os
import sys
from collections.abc import Callable
from contextvars import Context
from functools import cache
from typing import Any

from ._log import Shield


def client() -> Any:
    sdk = sys.modules.get("sentry_sdk")
    found = sdk and sdk.get_client()
    return found if found and found.is_active() else None


def allow_again(error: BaseException) -> None:
    """Sentry's Dedupe remembers an exception even if its event was dropped. Make it forget."""
    vars(error).pop("_handled_by_sentry", None)  # 3.x
    dedupe = (active := client()) and active.get_integration("dedupe")
    if last_seen := getattr(dedupe, "_last_seen", None):  # 2.x
        last_seen.set(None)


def outside_the_hook(action: Callable[[], object]) -> None:
    """Sentry ignores captures made inside a processor, which it tells by a context variable."""
    Context().run(action)


def has_integration(name: str) -> bool:
    return (active := client()) is not None and active.get_integration(name) is not None


def flush() -> None:
    if active := client():
        with Shield("flushing Sentry"):
            active.flush()


def when_a_child_exits(action: Callable[[], object]) -> None:
    """The children of `multiprocessing` skip `atexit`, and with it Sentry's last flush."""
    if _in_a_child():
        sys.modules["multiprocessing.util"].Finalize(None, action, exitpriority=0)


def _in_a_child() -> bool:
    return "multiprocessing.util" in sys.modules and bool(
        sys.modules["multiprocessing"].parent_process()
    )


def outlast_a_pool() -> None:
    """A pool may end its child as soon as it has the job's error, before the report is out."""
    if _in_a_child():
        asyncio = sys.modules.get("asyncio")
        if asyncio and asyncio._get_running_loop():  # which a flush would block
            _flush_at_exit(os.getpid())
        else:
            flush()


@cache
def _flush_at_exit(pid: int) -> None:
    when_a_child_exits(flush)


def start_transport() -> None:
    """Python 3.12 cannot start the transport's thread at exit, when held failures are sent."""
    if sys.version_info[:2] == (3, 12) and (active := client()):
        active.flush(timeout=0.001)
