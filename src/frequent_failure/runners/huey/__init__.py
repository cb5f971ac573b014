"""Huey: `install(huey)`."""

import functools
import threading
from typing import Any

from huey import signals
from huey.api import Huey, Task
from huey.storage import RedisStorage

from ..._base.log import log_and_suppress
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
from .._plumbing.patience import persistently
from .._plumbing.versions import require
from . import _counts, _patches, _unknown
from ._counts import RUNS, WAITS
from ._kills import Kills, note_a_copy
from ._patches import function_of
from ._run import HueyRun
from ._waking import ScheduleWaker

__all__ = ["install"]

# A task may be turned away as it starts, which ends it unless it has retries left.
_TURNED_AWAY = signals.SIGNAL_LOCKED, getattr(signals, "SIGNAL_RATE_LIMITED", "")
_DROPPED = signals.SIGNAL_EXPIRED, signals.SIGNAL_REVOKED, *_TURNED_AWAY
_starting = threading.Lock()


def install(
    huey: Huey, *, default: Default = None, keep_unknown: Duration | None = UnknownJobs.KEEP
) -> None:
    """Let the decorators on this instance's tasks see and steer Huey's retries."""
    require("huey", "2.6", "3.6", huey, *_patches.NEEDS)
    mark_installed("huey", lambda: _offer_redis(huey))
    huey._frequent_failure_defaults = Defaults(default)
    for task_class in _patches.task_classes(huey):
        _refuse_queues(huey, task_class)
    first = not hasattr(huey, "_frequent_failure")
    huey._frequent_failure = UnknownJobs(keep_unknown)
    if first:
        huey._frequent_failure_waker = None
        huey._frequent_failure_kills = Kills(huey)
        _patches.wrap_each_task(huey, functools.partial(_supervised, huey))
        _patches.around_executions(huey, _execute)
        _patches.around_the_schedule(huey, _read_schedule, _enqueue)
        _patches.around_messages(huey, _unknown.load, _unknown.dump)
        huey.signal(signals.SIGNAL_RETRYING, *_DROPPED)(functools.partial(_on_signal, huey))
        huey.on_startup("frequent_failure")(functools.partial(_on_startup, huey))


def _offer_redis(huey: Huey) -> None:
    if isinstance(huey.storage, RedisStorage):
        offer_redis(lambda: huey.storage.pool)


def _on_startup(huey: Huey) -> None:
    """Called in each of the consumer's workers, which may be threads or processes."""
    huey._frequent_failure_kills.take_over()
    _offer_redis(huey)
    if isinstance(huey.storage, RedisStorage):
        with _starting, log_and_suppress("setting up the waking of held jobs"):
            huey._frequent_failure_waker = huey._frequent_failure_waker or ScheduleWaker(huey)
            huey._frequent_failure_waker.start()


def _on_signal(huey: Huey, signal: str, task: Task) -> None:
    run = getattr(task, "_frequent_failure", None)
    if run and run.is_stopped:  # and reported as that
        return
    if signal == signals.SIGNAL_RETRYING:
        if run:
            run.goes_on, task.on_error = True, task.on_error or run.error_handler
            if run.is_counted:
                _counts.mark_for_retry(task, huey._get_timestamp())
    elif _counts.may_exist(task) and not (signal in _TURNED_AWAY and task.retries):
        runs, waits = (_counts.add(huey.storage, what, task, 0) for what in (RUNS, WAITS))
        _counts.forget(huey.storage, task)
        call = function_of(type(task)), task.args, task.kwargs
        if signal == signals.SIGNAL_REVOKED:
            forget_held(task.id, *call)
        elif runs or waits:
            report_expired(_name(type(task)), runs, task.id, *call)


def _supervised(huey: Huey, task_class: Any) -> Any:
    _refuse_queues(huey, task_class)
    function, name = function_of(task_class), _name(task_class)

    def start(task: Task) -> Run:
        task._frequent_failure = run = HueyRun(function, name, huey, task)
        huey._frequent_failure_kills.note_the_start(run)
        return run

    return supervise(task_class.execute, start)


def _refuse_queues(huey: Huey, task_class: Any) -> None:
    if queues := huey._frequent_failure_defaults.queues(function_of(task_class)):
        raise ValueError(
            f"{_name(task_class)} sends its retries to the queue {min(queues)!r}, but a Huey "
            "instance is one queue: remove queue=, or declare the task on an instance of its own"
        )


def _name(task_class: type) -> str:
    return f"{task_class.__module__}.{task_class.__name__}"


def _execute(huey: Huey, execute: Any, task: Task, timestamp: Any = None) -> Any:
    if isinstance(task, _unknown.UnknownTask):
        return _unknown.put_back(huey, task)
    if huey._frequent_failure_kills.is_leaving:  # which our reports have delayed
        huey.enqueue(task)
        return None
    is_counted = _counts.may_exist(task)
    try:
        result = execute(task, timestamp)
    except Exception as fault:
        if run := getattr(task, "_frequent_failure", None):
            run.retry_was_lost(fault)
        raise
    finally:
        run = task.__dict__.pop("_frequent_failure", None)
        huey._frequent_failure_kills.note_the_end(run)
        if run is not None and (is_counted or run.is_counted) and not run.goes_on:
            with log_and_suppress("forgetting a task's runs"):
                _counts.forget(huey.storage, task)
    if run is not None and run.held_for and run.goes_on:
        huey._frequent_failure_waker.add(run.held_for, task.id, huey.storage.convert_ts(task.eta))
    return result


def _read_schedule(read: Any, timestamp: Any = None) -> list[Task]:
    tasks = list(read(timestamp))
    for task in tasks:
        task._was_scheduled = True
    return tasks


def _enqueue(huey: Huey, enqueue: Any, task: Any) -> Any:
    if not vars(task).pop("_was_scheduled", False):
        result = enqueue(task)
        note_a_copy(task)
        return result
    try:
        return persistently(lambda: enqueue(task))
    except Exception:
        if isinstance(task, _unknown.UnknownTask):
            report_expired(task.name, 1, task.id)
        elif huey._frequent_failure_defaults.cover(function_of(type(task))):
            report_expired(_name(type(task)), 1, task.id)
        raise
