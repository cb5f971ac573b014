"""Sends what is being kept back: when it is due, on SIGTERM, and at exit.

A thread runs, and SIGTERM is intercepted, only for as long as something is kept.
"""

import atexit
import faulthandler
import math
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import Any
lazy import socket

from .._base.log import log_and_suppress
from . import sdk

TICK = 1.0

#: For each function that sends what is due at a given time, what it still keeps.
_senders: dict[Callable[[float], object], Callable[[], object]] = {}


def register(send_due: Callable[[float], object], keeps_any: Callable[[], object]) -> None:
    _senders[send_due] = keeps_any


def send_all() -> None:
    _send(math.inf)
    sdk.flush()


def _send(now: float) -> None:
    for send_due in _senders:
        with log_and_suppress("sending what was kept back"):
            send_due(now)


class _Alarm:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        #: While the thread runs, the socket that SIGTERM writes to and the one that it reads.
        self.sockets: Any = None
        #: While we intercept SIGTERM, the handler that it had.
        self.handler: Any = None
        self.exit_is_hooked = False

    def start(self) -> None:
        with self.lock:
            if self.sockets is not None:
                return
            if not self.exit_is_hooked:
                self.exit_is_hooked = True
                atexit.register(send_all)  # after Sentry's own, so it runs while that is open
                sdk.when_a_child_exits(send_all)
            sockets = socket.socketpair()
            sockets[0].setblocking(False)  # or a deep stack would fill it, and hang the handler
            thread = threading.Thread(None, Context().run, "frequent_failure", (self._run, sockets))
            thread.daemon = True
            with suppress(RuntimeError):  # the process is ending, and the exit hook is still to run
                thread.start()
                self.sockets = sockets
                self.intercept()

    def _run(self, sockets: Any) -> None:
        writer, reader = sockets
        reader.settimeout(TICK)
        with writer, reader:
            while not (terminated := _has_data(reader)):
                _send(time.time())
                with self.lock:
                    if not any(keeps_any() for keeps_any in _senders.values()):
                        self._stop()
                        break
            reader.setblocking(False)
            if terminated:
                send_all()
                with self.lock:
                    self._stop()
            if terminated or _has_data(reader):
                os.kill(os.getpid(), signal.SIGTERM)  # now for whoever had it before

    def _stop(self) -> None:
        self.release()
        self.sockets = None

    def intercept(self) -> None:
        """By way of faulthandler, whose handler only writes to a file. Unlike `signal.signal` it
        can be set from any thread, and works while the main thread waits in a C library."""
        handler = signal.getsignal(signal.SIGTERM)
        if self.sockets and self.handler is None and hasattr(faulthandler, "register"):
            faulthandler.register(signal.SIGTERM, self.sockets[0], all_threads=False)
            self.handler = [handler]

    def release(self) -> None:
        # If the application has set a handler since, that has replaced ours, and must stay.
        if self.handler == [signal.getsignal(signal.SIGTERM)]:
            faulthandler.unregister(signal.SIGTERM)
            self.handler = None


def _has_data(reader: Any) -> bool:
    try:
        return bool(reader.recv(1))
    except TimeoutError, BlockingIOError:
        return False


_alarm = _Alarm()


def start() -> None:
    """Call it once something is kept."""
    with log_and_suppress("setting the alarm"):
        _alarm.start()


def _before_fork() -> None:
    # A child that is terminated at once must not write to its parent's socket.
    _alarm.lock.acquire()
    _alarm.release()


def _in_parent() -> None:
    _alarm.intercept()
    _alarm.lock.release()


def _in_child() -> None:
    _alarm.lock, _alarm.sockets, _alarm.exit_is_hooked = threading.RLock(), None, False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
