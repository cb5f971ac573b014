"""Celery: `install(app)`."""

import functools
import logging
import os
import sys
from typing import Any, NamedTuple

from celery import Celery, Task, signals
from celery.exceptions import Retry

from ... import FrequentFailureError
from ..._base.records import Default, Duration
from .. import (
    Defaults,
    Run,
    UnknownJobs,
    forget_held,
    mark_installed,
    offer_redis,
    report_expired,
    supervise,
)
from .._plumbing.versions import require
from . import _chords, _later, _patches
from ._consumer import Waiting
from ._run import CeleryRun

__all__ = ["install"]


def install(
    app: Celery,
    *,
    default: Default = None,
    keep_unknown: Duration | None = UnknownJobs.KEEP,
    dead_queue: str | None = None,
) -> None:
    """Let the decorators on this app's tasks see and steer Celery's retries."""
    require("celery", "5.3", "5.7", app, "_tasks", "steps")
    mark_installed("celery", lambda: _offer_redis(app))
    if dead_queue is not None and not (isinstance(dead_queue, str) and dead_queue.strip()):
        raise TypeError(f"dead_queue must be the name of a queue, not {dead_queue!r}")
    options = _Options(
        Defaults(default), UnknownJobs(keep_unknown), dead_queue and dead_queue.strip()
    )
    if hasattr(app, "_frequent_failure"):
        app._frequent_failure = options
        return
    _supervise_tasks(app, options)
    module = sys._getframe(1).f_globals.get("__name__", "__main__")
    app.steps["consumer"].add(Waiting)
    signals.worker_init.connect(functools.partial(_on_worker_init, app, module), weak=False)
    signals.task_revoked.connect(_on_revoked)
    if os.environ.get("FORKED_BY_MULTIPROCESSING"):
        _patches.for_each_app(functools.partial(_in_a_spawned_child, app))
    _chords.watch()
    logging.getLogger("celery.app.base").addFilter(_later.unless_we_free_the_slot)


class _Options(NamedTuple):
    defaults: Defaults
    unknown: UnknownJobs
    dead_queue: str | None


def _supervise_tasks(app: Celery, options: _Options) -> None:
    app._frequent_failure = options
    _patches.for_each_task(app, functools.partial(_supervise, app))


def _supervise(app: Celery, task: Task) -> None:
    is_new = hasattr(task, "run") and not hasattr(task, "_frequent_failure")
    if is_new and not task.name.startswith("celery."):
        task._frequent_failure = app  # `task.app` may be another
        _patches.wrap_the_function(task, functools.partial(_supervised, app, task))


def _supervised(app: Celery, task: Task, function: Any) -> Any:
    task._job_function = function
    task._has_rules = lambda: app._frequent_failure.defaults.cover(function)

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

    return functools.update_wrapper(run, supervised)


def _on_worker_init(app: Celery, module: str, sender: Any, **_: Any) -> None:
    if sender.app is not app:
        return
    _offer_redis(app)
    if app.conf.get("worker_pool_start_method") == "spawn" and module != "__main__":
        app.conf.include = (*app.conf.include, module)  # so that each child calls `install` too


def _in_a_spawned_child(app: Celery, copy: Celery) -> None:
    """It runs its tasks on a pickled copy of the app, which has only Celery's own settings."""
    if copy.main == app.main and not hasattr(copy, "_frequent_failure"):
        _supervise_tasks(copy, app._frequent_failure)
        _offer_redis(copy)


def _offer_redis(app: Celery) -> None:
    def brokers_pool() -> Any:
        with app.connection_for_write() as connection:
            return connection.channel()._get_pool()

    if _later.driver(app) == "redis":
        offer_redis(brokers_pool, app.conf.broker_transport_options.get("global_keyprefix") or "")
    elif _chords.is_redis(app.backend):
        prefix = (app.conf.result_backend_transport_options or {}).get("global_keyprefix")
        offer_redis(lambda: app.backend.client.connection_pool, prefix or "")


def _on_revoked(sender: Task, request: Any, expired: bool, **_: Any) -> None:
    if not (hasattr(sender, "_frequent_failure") and sender._has_rules()):
        return
    call = sender._job_function, request.args, request.kwargs
    if expired and (request.retries or _later.WAITS in (request.headers or ())):
        report_expired(sender.name, request.retries, request.id, *call)
    else:
        forget_held(request.id, *call)
