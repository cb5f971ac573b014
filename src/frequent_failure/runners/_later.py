"""What adapters share, to run a job later."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

lazy from tenacity import AsyncRetrying, stop_after_delay, wait_fixed

from .._base.coroutines import drive, result_of
from .._base.log import log
from .._base.text import message_of
from .._core import outcomes
from .._core.failure import Failure
from .._sentry.reports import Report

#: How long a broker that refuses a job is tried, in seconds, while the worker holds the only copy.
PATIENCE = 10
#: How long a mover fails before that is reported, in seconds.
REPORT_AFTER = 60


@dataclass(frozen=True)
class WaitingQueue:
    """On RabbitMQ, where an unacknowledged message takes up one of a worker's few slots.

    A job waits in a worker's memory, as with the runner's own delay, but is delivered there from
    this queue, which has slots to spare. So the queue has a consumer and next to no ready messages,
    and policies on a queue's expiry, length or time to live do not bite. What no worker takes goes
    back to the job's own queue.
    """

    #: The way back to the job's own queue.
    exchange: str
    routing_key: str

    prefetch: ClassVar[int] = 65535
    #: The longest that a delivery is kept, in seconds. RabbitMQ's `consumer_timeout` must be more.
    hop: ClassVar[float] = 240

    @property
    def name(self) -> str:
        return ".".join(filter(None, ("frequent_failure.waiting", self.exchange, self.routing_key)))

    @property
    def arguments(self) -> dict[str, Any]:
        return {
            "x-message-ttl": 10_000,
            "x-dead-letter-exchange": self.exchange,
            "x-dead-letter-routing-key": self.routing_key,
            # A classic queue would forget a message before the next queue had it safe.
            "x-queue-type": "quorum",
            "x-dead-letter-strategy": "at-least-once",
            "x-overflow": "reject-publish",
        }

    def warn_of(self, refusal: BaseException) -> None:
        log.warning(
            "RabbitMQ refused the queue %s, so jobs that wait may hold up others. "
            "Let this user configure, write and read ^frequent_failure: %s",
            self.name,
            message_of(refusal),
        )


class Mover:
    """Watches whatever moves due jobs from a delay of ours to their queue. While that fails they
    are stranded, and their failures have been hidden."""

    def __init__(self, place: str) -> None:
        self._place = place
        self._first_failed = self._last_failed = self._reported = 0.0

    def failed(self, fault: BaseException) -> None:
        now = time.time()
        if now - self._last_failed > REPORT_AFTER / 2:
            self._first_failed = now
        self._last_failed = now
        why = "cannot move its jobs to their queue, so they do not run"
        if now - self._first_failed >= REPORT_AFTER and now - self._reported >= 3600:
            self._reported = now
            outcomes.report(Failure(fault, self._place), Report("still_failing", why))
        else:
            log.warning("%s %s: %s", self._place, why, message_of(fault))


async def persistently_async(send: Callable[[], Any], sleep: Any = None) -> Any:
    retrying = AsyncRetrying(stop=stop_after_delay(PATIENCE), wait=wait_fixed(0.5), reraise=True)
    async for attempt in retrying.copy(sleep=sleep) if sleep else retrying:
        with attempt:
            return await result_of(send())


async def blocking_sleep(seconds: float) -> None:
    time.sleep(seconds)


def persistently(send: Callable[[], object]) -> Any:
    """Call `send` until it works, and after `PATIENCE` raise its error."""
    return drive(persistently_async(send, blocking_sleep))
