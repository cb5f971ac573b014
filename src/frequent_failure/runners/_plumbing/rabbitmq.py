"""Where a job waits on RabbitMQ."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ..._base.log import log
from ..._base.text import message_of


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
