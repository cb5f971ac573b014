"""Celery: `install(app)`."""

import functools
import logging
from typing import Any

from celery import Celery, Task, current_task, signals
from celery.exceptions import Retry

from ... import FrequentFailureError
from .. import (
    KEEP_UNKNOWN,
    Default,
    Defaults,
    Duration,
    Run,
    UnknownJobs,
    mark_installed,
    offer_redis,
    report_expired,
    require,
    supervise,
)
from . import _chords, _dead, _later
from ._consumer import PutBack
from ._run import CeleryRun

__all__ = ["install"]


def install(
    app: Celery,
    *,
    default: Default = None,
    keep_unknown: Duration | None = KEEP_UNKNOWN,
    dead_queue: str | None = None,
) -> None:
    """Let the decorators on this app's tasks see and steer Celery's retries."""
    require("celery", "5.3", "5.7", app, "_tasks", "steps")
    mark_installed("celery")
    app._frequent_failure_defaults = Defaults(default)
    if dead_queue is not None and not (isinstance(dead_queue, str) and dead_queue.strip()):
        raise TypeError(f"dead_queue must be the name of a queue, not {dead_queue!r}")
    app._frequent_failure_dead_queue = dead_queue and dead_queue.strip()
    first = not hasattr(app, "_frequent_failure")
    app._frequent_failure = UnknownJobs(keep_unknown)
    if not first:
        return

    # No signal tells of a new task, and `app.tasks` would finalize the app before its time.
    registry = app._tasks

    class Registry(type(registry)):  # type: ignore[misc]
        def __setitem__(self, name: str, task: Task) -> None:
            _supervise(app, task)
            super().__setitem__(name, task)

    registry.__class__ = Registry
    for task in registry.values():
        _supervise(app, task)
    app.steps["consumer"].add(PutBack)
    signals.task_revoked.connect(_on_revoked)
    signals.worker_init.connect(functools.partial(_offer_redis, app), weak=False)
    _chords.watch()
    logging.getLogger("celery.app.base").addFilter(_unless_we_delay)


def _supervise(app: Celery, task: Task) -> None:
    if hasattr(task, "_frequent_failure") or task.name.startswith("celery."):
        return
    task._frequent_failure = app  # `task.app` may be another
    # Inside `autoretry_for`, which would publish a retry before we had decided on one.
    slot = "_orig_run" if hasattr(task, "_orig_run") else "run"
    function = getattr(task, slot)
    task._has_rules = lambda: app._frequent_failure_defaults.cover(function)

    def start(*args: Any, **kwargs: Any) -> Run | None:
        request = task.request
        return None if request.called_directly else CeleryRun(function, task, request, args, kwargs)

    supervised = supervise(function, start)

    def run(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            return supervised(*args, **kwargs)
        except Retry as retry:
            # An eager task that propagates errors would raise this at its caller, and end there.
            ours = isinstance(retry.exc, FrequentFailureError)
            if not (ours and retry.is_eager and task.app.conf.task_eager_propagates):
                raise
        task.request.retries += 1
        return run(*args, **kwargs)

    setattr(task, slot, functools.update_wrapper(run, supervised))


def _offer_redis(app: Celery, sender: Any, **_: Any) -> None:
    def brokers_pool() -> Any:
        with app.connection_for_write() as connection:
            return connection.channel()._get_pool()

    if sender.app is not app:
        return
    if app.connection_for_write().transport.driver_type == "redis":
        offer_redis(brokers_pool)
    elif _chords.is_redis(app.backend):
        offer_redis(lambda: app.backend.client.connection_pool)


def _unless_we_delay(record: logging.LogRecord) -> bool:
    """Celery warns that a countdown on a quorum queue holds the worker. Ours does not."""
    is_ours = current_task and _later.WAITS in (current_task.request.headers or ())
    return not (is_ours and str(record.msg).startswith("Direct exchanges are not supported"))


def _on_revoked(sender: Task, request: Any, expired: bool, **_: Any) -> None:
    ours = hasattr(sender, "_frequent_failure") and sender._has_rules()
    if ours and expired and (request.retries or _later.WAITS in (request.headers or ())):
        _dead.park(sender, request)
        report_expired(sender.name, request.retries, request.id)
