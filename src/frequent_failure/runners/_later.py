"""What adapters share, to run a job later."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from .._base.coroutines import drive, result_of
from .._base.log import log
from .._base.text import message_of

#: How long a broker that refuses a job is tried, in seconds, while the worker holds the only copy.
PATIENCE = 10


class DelayQueue(NamedTuple):
    """On RabbitMQ: a durable fanout exchange and a queue, both called `name`.

    A message is published there with its usual routing key, and its wait as its expiration.
    """

    name: str
    arguments: dict[str, Any]

    @classmethod
    def for_wait(cls, wait: float, exchange: str) -> "DelayQueue":
        """The one that sends its messages on to `exchange`."""
        # Only the head of a queue expires, so each takes waits within a factor of √2.
        longest = math.ceil(2 ** (math.ceil(2 * math.log2(max(wait, 1))) / 2))
        arguments = {
            "x-dead-letter-exchange": exchange,
            # A classic queue would forget a message before the next queue had it safe.
            "x-queue-type": "quorum",
            "x-dead-letter-strategy": "at-least-once",
            "x-overflow": "reject-publish",
        }
        return cls(f"frequent_failure.wait.{longest}s.{exchange}".rstrip("."), arguments)

    def warn_of(self, refusal: BaseException) -> None:
        log.warning(
            "RabbitMQ refused the queue %s, so jobs wait in the worker, and may hold up others. "
            "Let this user configure, write and read ^frequent_failure: %s",
            self.name,
            message_of(refusal),
        )


async def persistently_async(send: Callable[[], Any], sleep: Any = None) -> Any:
    from tenacity import AsyncRetrying, stop_after_delay, wait_fixed

    retrying = AsyncRetrying(stop=stop_after_delay(PATIENCE), wait=wait_fixed(0.5), reraise=True)
    async for attempt in retrying.copy(sleep=sleep) if sleep else retrying:
        with attempt:
            return await result_of(send())


async def blocking_sleep(seconds: float) -> None:
    time.sleep(seconds)


def persistently(send: Callable[[], object]) -> Any:
    """Call `send` until it works, and after `PATIENCE` raise its error."""
    return drive(persistently_async(send, blocking_sleep))
