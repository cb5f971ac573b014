"""Tasks that Huey loses: it interrupts them as it stops, or their worker process is killed."""

import mmap
import multiprocessing
import re
import struct
from types import SimpleNamespace
from typing import Any

import sentry_sdk
from huey import signals

from .. import log_and_suppress, report_killed
from . import _counts

#: The name and id of the task that a worker process is running.
_SLOT = struct.Struct("256p256p")
_MAX_WORKERS = 1024


class Kills:
    def __init__(self, huey: Any) -> None:
        self._huey = huey
        self._interrupted: list[Any] = []
        # Shared with the processes that the consumer forks, so it outlives each.
        self._slots = mmap.mmap(-1, _SLOT.size * _MAX_WORKERS)
        self._own: int | None = None
        huey.signal(signals.SIGNAL_INTERRUPTED)(self._on_interrupted)
        huey.signal(signals.SIGNAL_SCHEDULED)(lambda signal, task: note_a_copy(task))
        notify = huey.notify_interrupted_tasks

        def notify_interrupted_tasks() -> None:
            """The consumer's last act. No signal comes after the application's own handlers."""
            notify()
            self._report_interrupted()
            alive = {_number_of(child) for child in multiprocessing.active_children()}
            for number in set(range(_MAX_WORKERS)) - alive:
                self._report_left_in(number)

        huey.notify_interrupted_tasks = notify_interrupted_tasks

    def take_over(self) -> None:
        """As a worker starts. One that replaces a dead process has that one's name."""
        self._own = _number_of(multiprocessing.current_process())
        if self._own is not None:
            self._report_left_in(self._own)

    def note_the_start(self, run: Any) -> None:
        if self._own is not None and _is_at_risk(run):
            self._write(self._own, run.name, str(run.id))

    def note_the_end(self) -> None:
        if self._own is not None:
            self._write(self._own)
        self._report_interrupted()

    def _on_interrupted(self, signal: str, task: Any) -> None:
        if run := getattr(task, "_frequent_failure", None):
            self._interrupted.append(run)

    def _report_interrupted(self) -> None:
        """Unless a handler has put it back, as Huey's manual advises."""
        while self._interrupted:
            if _is_at_risk(run := self._interrupted.pop()) and not run.goes_on:
                self._report(run.name, run.id, "its worker was stopped")

    def _report_left_in(self, number: int) -> None:
        name, id = _SLOT.unpack_from(self._slots, number * _SLOT.size)
        if name:
            self._write(number)
            self._report(name.decode(errors="ignore"), id.decode(), "its process ended")

    def _write(self, number: int, name: str = "", id: str = "") -> None:
        _SLOT.pack_into(self._slots, number * _SLOT.size, name.encode(), id.encode())

    def _report(self, name: str, id: str, why: str) -> None:
        storage, task, runs = self._huey.storage, SimpleNamespace(id=id), 0
        with log_and_suppress("counting a task's runs"):
            runs = _counts.add(storage, _counts.RUNS, task, 0)
            _counts.forget(storage, task)
        report_killed(name, id, runs + 1, why)
        sentry_sdk.flush()  # the process is about to end, or to replace itself


def note_a_copy(task: Any) -> None:
    """The task is in the queue or the schedule again."""
    if run := getattr(task, "_frequent_failure", None):
        run.goes_on = True


def _is_at_risk(run: Any) -> bool:
    return not run.is_leased and run.defaults.cover(run.function)


def _number_of(process: Any) -> int | None:
    found = re.fullmatch(r"Worker-(\d+)", process.name)
    return int(found[1]) if found and int(found[1]) < _MAX_WORKERS else None
