"""Publishes dead tasks from a thread.

RabbitMQ blocks a publisher while it is short of memory, and only workers that go on can end that.
"""

import queue
import threading
from collections.abc import Callable

from ..._base.log import log, log_and_suppress

#: How long the worker waits for a copy to be taken, in seconds.
_PATIENCE = 1


class Outbox:
    def __init__(self) -> None:
        self._unsent = queue.SimpleQueue[tuple[Callable[[], None], threading.Event]]()
        self._is_blocked = False
        threading.Thread(target=self._work, name="frequent_failure", daemon=True).start()

    def send(self, publish: Callable[[], None]) -> None:
        """It waits while the broker keeps up, so that a late acknowledgement follows the copy."""
        self._unsent.put((publish, done := threading.Event()))
        if not (self._is_blocked or done.wait(_PATIENCE)):
            self._is_blocked = True
            log.warning("dead tasks are kept only in memory until the broker takes them")

    def close(self, **_: object) -> None:
        self._unsent.put((lambda: None, done := threading.Event()))
        done.wait(5 * _PATIENCE)

    def _work(self) -> None:
        while True:
            publish, done = self._unsent.get()
            with log_and_suppress("keeping a dead task"):
                publish()
            self._is_blocked = False
            done.set()
