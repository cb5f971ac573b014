"""Huey: `install(huey)`."""

import functools
import inspect
import threading
from typing import Any

from huey import exceptions, signals
from huey.api import Huey, Task
from huey.exceptions import CancelExecution, RetryTask
from huey.storage import RedisStorage

from ... import FrequentFailureError
from .. import (
    KEEP_UNKNOWN,
    Default,
    Defaults,
    Duration,
    Run,
    UnknownJobs,
    discard_reason,
    forget_held,
    log_and_suppress,
    mark_installed,
    offer_redis,
    persistently,
    report_expired,
    require,
    supervise,
)
from . import _counts
from ._counts import RUNS, WAITS
from ._kills import Kills, note_a_copy
from ._unknown import UnknownTask, admit_unknown_tasks, put_back
from ._waking import ScheduleWaker

__all__ = ["install"]

# Huey 2 has neither.
_Absent = type("Absent", (Exception,), {})
RateLimitExceeded: Any = getattr(exceptions, "RateLimitExceeded", _Absent)
TaskTimeout: Any = getattr(exceptions, "TaskTimeout", _Absent)

# A task may be turned away as it starts, which ends it unless it has retries left.
_TURNED_AWAY = signals.SIGNAL_LOCKED, getattr(signals, "SIGNAL_RATE_LIMITED", "")
_DROPPED = signals.SIGNAL_EXPIRED, signals.SIGNAL_REVOKED, *_TURNED_AWAY
_starting = threading.Lock()


def install(
    huey: Huey, *, default: Default = None, keep_unknown: Duration | None = KEEP_UNKNOWN
) -> None:
    """Let the decorators on this instance's tasks see and steer Huey's retries."""
    needs = "_registry._registry", "_get_timestamp", "deserialize_task", "read_schedule"
    require("huey", "2.6", "3.6", huey, *needs)
    mark_installed("huey", lambda: _offer_redis(huey))
    huey._frequent_failure_defaults = Defaults(default)
    for task_class in huey._registry._registry.values():
        _refuse_queues(huey, task_class)
    first = not hasattr(huey, "_frequent_failure")
    huey._frequent_failure = UnknownJobs(keep_unknown)
    if first:
        huey._frequent_failure_waker = None
        huey._frequent_failure_kills = Kills(huey)
        _supervise_tasks(huey)
        huey.signal(signals.SIGNAL_RETRYING, *_DROPPED)(functools.partial(_on_signal, huey))
        _watch_executions(huey)
        _keep_the_schedule(huey)
        admit_unknown_tasks(huey)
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


def _supervise_tasks(huey: Huey) -> None:
    # On each task's class: Sentry wraps the instance before any `pre_execute` hook could.
    registry = huey._registry
    original = registry.register

    def register(task_class: Any) -> Any:
        _supervise(huey, task_class)
        return original(task_class)

    for task_class in registry._registry.values():
        _supervise(huey, task_class)
    registry.register = register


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
        call = _function_of(type(task)), task.args, task.kwargs
        if signal == signals.SIGNAL_REVOKED:
            forget_held(task.id, *call)
        elif runs or waits:
            report_expired(_name(type(task)), runs, task.id, *call)


def _supervise(huey: Huey, task_class: Any) -> None:
    _refuse_queues(huey, task_class)
    function, name = _function_of(task_class), _name(task_class)

    def start(task: Task) -> Run:
        task._frequent_failure = run = _HueyRun(function, name, huey, task)
        huey._frequent_failure_kills.note_the_start(run)
        return run

    task_class.execute = supervise(task_class.execute, start)


def _function_of(task_class: Any) -> Any:
    execute = inspect.unwrap(task_class.execute)
    return inspect.getclosurevars(execute).nonlocals.get("func", task_class.execute)


def _refuse_queues(huey: Huey, task_class: Any) -> None:
    if queues := huey._frequent_failure_defaults.queues(_function_of(task_class)):
        raise ValueError(
            f"{_name(task_class)} sends its retries to the queue {min(queues)!r}, but a Huey "
            "instance is one queue: remove queue=, or declare the task on an instance of its own"
        )


def _name(task_class: type) -> str:
    return f"{task_class.__module__}.{task_class.__name__}"


class _HueyRun(Run):
    goes_on = is_stopped = is_counted = is_interrupted = False
    error_handler = None

    def __init__(self, function: Any, name: str, huey: Huey, task: Task) -> None:
        super().__init__(function, name, task.id, task.args, task.kwargs)
        self._huey, self._task, self.defaults = huey, task, huey._frequent_failure_defaults
        # Its storage hands it out again once its lease runs out.
        self.is_leased = bool(getattr(huey.storage, "task_leases", False) and task.retries)
        self.thread: int | None = threading.get_ident()
        self.can_wake = huey._frequent_failure_waker is not None

    def count(self) -> int:
        self.is_counted = True
        return _counts.add(self._huey.storage, RUNS, self._task)

    def retry(self, error: BaseException, wait: float, queue: str | None) -> Any:
        return self._again(error, wait)

    def postpone(self, error: BaseException, wait: float) -> Any:
        huey, task = self._huey, self._task
        _counts.add(huey.storage, WAITS, task)
        if task.expires_resolved:  # that is reported as it comes due
            life = task.expires_resolved - huey._get_timestamp()
            wait = min(wait, max(life.total_seconds(), 1))
        self.is_counted = True
        self.error_handler, task.on_error = task.on_error, None  # Huey 2 would run it now
        return RetryTask(str(error), delay=wait)

    @property
    def can_postpone(self) -> bool:
        return not self._huey.immediate

    def why_killed(self, error: BaseException) -> str | None:
        if isinstance(error, SystemExit):
            return "it exited its worker"
        return "it ran past its time limit" if isinstance(error, TaskTimeout) else None

    def leave(self, error: BaseException, ask: bool) -> Any:
        if isinstance(error, SystemExit):
            self.short_lived = True
            return None
        if isinstance(error, RateLimitExceeded):  # which has a budget and a wait of its own
            return error if self.will_rerun(error) else None
        if not self._task.retries:
            return None
        return self._again(error, None) if isinstance(error, FrequentFailureError) else error

    def integration_for(self, error: BaseException) -> str:
        return "huey"

    def has_retries(self, error: BaseException) -> bool:
        return bool(self._task.retries or _counts.add(self._huey.storage, RUNS, self._task, 0))

    def will_rerun(self, error: BaseException) -> bool:
        asks = error.retry if isinstance(error, (CancelExecution, RateLimitExceeded)) else None
        if isinstance(error, CancelExecution) and asks is not None:
            return bool(asks)
        return bool(isinstance(error, RetryTask) or asks or self._task.retries)

    def _again(self, error: BaseException, wait: float | None) -> Any:
        task = self._task
        task.retries = max(task.retries - 1, 0)  # `RetryTask` would not spend the budget
        if self._huey.immediate:  # which never reads its schedule
            task.retry_delay, wait = 0, None
        elif wait == 0 and not task.retry_delay:
            wait = None  # straight to the queue
        return RetryTask(str(error), delay=wait)

    def stop(self, error: BaseException) -> None:
        self._task.retries, self.is_stopped = 0, True
        if isinstance(error, RateLimitExceeded):
            error.retry = False

    def discard(self, error: BaseException) -> Any:
        self._task.on_error = None
        signal = CancelExecution(retry=False)  # what else it takes depends on the version
        signal.args = (discard_reason(error),)
        return signal


def _watch_executions(huey: Huey) -> None:
    """Huey has no hook for a retry that it cannot publish."""
    original_execute = huey.execute

    def execute(task: Task, timestamp: Any = None) -> Any:
        if isinstance(task, UnknownTask):
            return put_back(huey, task)
        if huey._frequent_failure_kills.is_leaving:  # which our reports have delayed
            huey.enqueue(task)
            return None
        is_counted = _counts.may_exist(task)
        try:
            result = original_execute(task, timestamp)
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
            huey._frequent_failure_waker.add(
                run.held_for, task.id, huey.storage.convert_ts(task.eta)
            )
        return result

    huey.execute = execute


def _keep_the_schedule(huey: Huey) -> None:
    """Huey takes a task off its schedule, and loses it if the queue then refuses it."""
    original_read, original_enqueue = huey.read_schedule, huey.enqueue

    def read_schedule(timestamp: Any = None) -> list[Task]:
        tasks = original_read(timestamp)
        for task in tasks:
            task._was_scheduled = True
        return list(tasks)

    def enqueue(task: Any) -> Any:
        if not vars(task).pop("_was_scheduled", False):
            result = original_enqueue(task)
            note_a_copy(task)
            return result
        try:
            return persistently(lambda: original_enqueue(task))
        except Exception:
            if isinstance(task, UnknownTask):
                report_expired(task.name, 1, task.id)
            elif huey._frequent_failure_defaults.cover(_function_of(type(task))):
                report_expired(_name(type(task)), 1, task.id)
            raise

    huey.read_schedule, huey.enqueue = read_schedule, enqueue
