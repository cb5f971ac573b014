"""The ledger that jobs write to: a shared one while that answers, and memory otherwise."""

import mmap
import os
import threading
import time
from collections.abc import Callable, Mapping

from .._base.log import log
from .._base.text import message_of, storable
from .._base.time_limits import is_fault
from .ledger import MAX_ROWS, Ledger, Tally

#: How long a ledger that failed is left alone, in seconds.
REST = 30
_NAME, _MESSAGE = 200, 300


class LedgerWithFallback:
    def __init__(self, shared: Ledger | None) -> None:
        self.shared = shared
        # Shared with forked children, or each RQ job would wait on a hung ledger anew.
        self._resting_until = memoryview(mmap.mmap(-1, 8)).cast("d")
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._windows: dict[str, tuple[float, int]] = {}

    def bump(self, windows: Mapping[str, float], by: int = 1) -> list[int]:
        short, now = {storable(key, 3 * _NAME): span for key, span in windows.items()}, time.time()
        if self._pid != os.getpid():  # a forked child, whose lock may have been held as it forked
            self._start_afresh()
        # Counted here too, so that a flood stays thin if the shared ledger fails in the middle.
        with self._lock:
            counts = [self._bump_here(key, span, now, by) for key, span in short.items()]
        return self.ask(lambda shared: shared.bump(short, now, by)) or counts

    def _bump_here(self, key: str, span: float, now: float, by: int) -> int:
        closes, count = self._windows.pop(key, (now, 0))
        if closes <= now:
            closes, count = now + span, 0
        if (count := count + by) > 0:
            self._windows[key] = closes, count
        if len(self._windows) > MAX_ROWS:
            del self._windows[next(iter(self._windows))]
        return max(count, 0)

    def add(self, tally: Tally) -> None:
        short = tally._replace(
            job=storable(tally.job, _NAME),
            cause=storable(tally.cause, _NAME),
            message=storable(tally.message, _MESSAGE),
        )
        self.ask(lambda shared: shared.add(short))

    def ask[T](self, question: Callable[[Ledger], T]) -> T | None:
        if self.shared is None or time.time() < self._resting_until[0]:
            return None
        try:
            return question(self.shared)
        except Exception as error:
            if not is_fault(error):
                raise
            self._resting_until[0] = time.time() + REST
            log.warning(
                "the ledger failed, so counts stay in this process for now: %s: %s",
                type(error).__name__,
                message_of(error),
            )
            return None
