"""Where the adapter reaches into Dramatiq, and why no public hook serves."""

import copy
import heapq
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .._plumbing.patching import Around, patch


def wrap_the_function(actor: Any, wrap: Callable[[Any], Any]) -> None:
    """The worker logs an error before any middleware hears of it."""
    actor.fn = wrap(actor.fn)


def in_place_of(middleware: Any, message: Any, action: Callable[[], object]) -> None:
    """When this middleware's turn comes to hear how the message ended, do `action` instead. One
    middleware has no way to keep a message from another."""
    vars(message).setdefault("frequent_failure_actions", {})[middleware] = action

    def after_process_message(original: Any, broker: Any, message: Any, **outcome: Any) -> None:
        if ours := vars(message).get("frequent_failure_actions", {}).pop(middleware, None):
            ours()
        else:
            original(broker, message, **outcome)

    if not hasattr(middleware, "_frequent_failure"):
        patch(middleware, "after_process_message", after_process_message)
        middleware._frequent_failure = True


def around_deliveries(thread: Any, around: Around) -> None:
    """A consumer rejects an unknown message before any middleware hears of it."""
    patch(thread, "handle_message", around)


def around_each_turn(thread: Any, around: Around) -> None:
    """Only a consumer's own thread may touch its delayed messages, and it calls no hook."""
    patch(thread, "handle_delayed_messages", around)


def make_due(thread: Any, is_wanted: Callable[[Any], bool]) -> int:
    """Dramatiq cannot bring a delay forward. Return how many messages were."""
    queue, woken = thread.delay_queue, 0
    with queue.mutex:
        for place, item in enumerate(queue.queue):
            is_pair = isinstance(item, tuple)  # as in Dramatiq 1
            if is_wanted(message := item[1] if is_pair else item.message):
                woken += 1
                queue.queue[place] = (woken, message) if is_pair else type(item)(woken, message)
        heapq.heapify(queue.queue)
    return woken


@contextmanager
def confirming(broker: Any) -> Iterator[Any]:
    """The same connection and middleware, on a channel that raises unless a queue has taken the
    message. `confirm_delivery` is an option of a whole broker, and not of one message."""
    ours, theirs = copy.copy(broker), vars(broker.state).pop("channel", None)
    ours.confirm_delivery = True
    try:
        yield ours
    finally:
        del ours.channel
        if theirs is not None and theirs.is_open:
            broker.state.channel = theirs
        else:
            broker.channels.discard(theirs)
