"""Tasks that Huey loses: it interrupts them as it stops, or their worker process is killed."""

import mmap
import multiprocessing
import re
import struct
import sys
import threading
import time
from traceback import walk_stack
from types import SimpleNamespace
from typing import Any

import sentry_sdk
from huey import signals

from ..._base.log import log_and_suppress
from .. import report_killed
from . import _counts, _patches

#: The name and id of the task that a worker process is running.
_SLOT = struct.Struct("256p256p")
_MAX_WORKERS = 1024
#: The seconds that the consumer has to send its reports, and to be gone. Docker allows it ten.
_SEND, _FREEZE = 5, 8


class Kills:
    def __init__(self, huey: Any) -> None:
        self._huey = huey
        self._left_running: list[Any] = []
        # Shared with the processes that the consumer forks, so it outlives each.
        self._slots = mmap.mmap(-1, _SLOT.size * _MAX_WORKERS)
        self._own: int | None = None
        self._has_unsent = self.is_leaving = False
        huey.signal(signals.SIGNAL_INTERRUPTED)(self._on_interrupted)
        huey.signal(signals.SIGNAL_SCHEDULED)(lambda signal, task: note_a_copy(task))
        _patches.around_the_last_act(huey, self._leave)

    def _leave(self, notify_interrupted_tasks: Any) -> None:
        notify_interrupted_tasks()
        self.is_leaving = True
        self._report_threads()
        alive = {_number_of(child) for child in multiprocessing.active_children()}
        for number in set(range(_MAX_WORKERS)) - alive:
            self._report_left_in(number)
        self._flush(_SEND)
        self.is_leaving = False

    def take_over(self) -> None:
        """As a worker starts. One that replaces a dead process has that one's name."""
        self._own = _number_of(multiprocessing.current_process())
        if self._own is not None:
            self._report_left_in(self._own)
            self._flush()

    def note_the_start(self, run: Any) -> None:
        if self._own is not None and _is_at_risk(run):
            self._write(self._own, run.name, str(run.id))

    def note_the_end(self, run: Any) -> None:
        if self._own is not None:
            self._write(self._own)
        if run is not None:
            run.thread = None
            if run.is_interrupted:
                self._report_if_lost(run)
                self._flush()

    def _on_interrupted(self, signal: str, task: Any) -> None:
        if (run := getattr(task, "_frequent_failure", None)) is None:
            return
        if run.thread == threading.get_ident():
            run.is_interrupted = True
        else:
            self._left_running.append(run)

    def _report_threads(self) -> None:
        """The consumer leaves them running as it exits, and reports take time to send. A task that
        went on meanwhile would make its report false or, if it was put back, be done twice."""
        runs = [run for run in self._left_running if run.thread is not None]
        self._left_running = []
        if any(map(_is_lost, runs)):
            _freeze({run.thread for run in runs})
        for run in runs:
            self._report_if_lost(run)

    def _report_if_lost(self, run: Any) -> None:
        if _is_lost(run):
            self._report(run.name, run.id, "its worker was stopped", run.is_counted)

    def _report_left_in(self, number: int) -> None:
        name, id = _SLOT.unpack_from(self._slots, number * _SLOT.size)
        if name:
            self._write(number)
            self._report(name.decode(errors="ignore"), id.decode(), "its process ended")

    def _write(self, number: int, name: str = "", id: str = "") -> None:
        _SLOT.pack_into(self._slots, number * _SLOT.size, name.encode(), id.encode())

    def _report(self, name: str, id: str, why: str, is_counted: bool = False) -> None:
        storage, task, runs = self._huey.storage, SimpleNamespace(id=id), 0
        with log_and_suppress("counting a task's runs"):
            runs = _counts.add(storage, _counts.RUNS, task, 0)
            _counts.forget(storage, task)
        report_killed(name, id, runs if is_counted else runs + 1, why)
        self._has_unsent = True

    def _flush(self, timeout: float | None = None) -> None:
        """The process is about to end, or to replace itself."""
        if self._has_unsent:
            self._has_unsent = False
            sentry_sdk.flush(timeout)


def _freeze(threads: set[int]) -> None:
    """Stop each at its next call. An exception would run its handlers, which may swallow it."""
    until = time.monotonic() + _FREEZE  # not for ever, since one may hold a lock that we need

    def on_call(frame: Any, *_: object) -> None:
        if threading.get_ident() in threads:
            if any(each.f_globals.get("__name__") == "logging" for each, _ in walk_stack(frame)):
                return  # it holds such a lock
            time.sleep(max(until - time.monotonic(), 0))
        sys.setprofile(None)

    threading.setprofile_all_threads(on_call)


def note_a_copy(task: Any) -> None:
    """The task is in the queue or the schedule again."""
    if run := getattr(task, "_frequent_failure", None):
        run.goes_on = True


def _is_at_risk(run: Any) -> bool:
    return not run.is_leased and run.defaults.cover(run.function)


def _is_lost(run: Any) -> bool:
    """Unless a handler has put it back, as Huey's manual advises."""
    return _is_at_risk(run) and not run.goes_on


def _number_of(process: Any) -> int | None:
    found = re.fullmatch(r"Worker-(\d+)", process.name)
    return int(found[1]) if found and int(found[1]) < _MAX_WORKERS else None
