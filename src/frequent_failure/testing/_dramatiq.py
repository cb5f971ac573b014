"""Dramatiq on the simulated worker: its own messages, through the broker's own middleware."""

import functools
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from dramatiq import Message, MessageProxy
from dramatiq.errors import RateLimitExceeded, Retry
from dramatiq.middleware import AsyncIO, SkipMessage
from dramatiq.results import Results
from dramatiq.results.backends import StubBackend

from .._sentry import sdk
from ._worker import Worker


@contextmanager
def diverted(broker: Any, worker: Worker) -> Iterator[None]:
    def enqueue(message: Any, *, delay: int | None = None) -> Any:
        broker.emit_before("enqueue", message, delay)
        run = functools.partial(_run, broker, message.encode())
        worker.schedule(message.actor_name, message.message_id, (delay or 0) / 1000, run)
        broker.emit_after("enqueue", message, delay)
        return message

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(broker, "enqueue", enqueue))
        stack.enter_context(mock.patch("dramatiq.common.time", time.time))
        for each in broker.middleware:
            if isinstance(each, Results):
                stack.enter_context(mock.patch.object(each, "backend", StubBackend()))
            if isinstance(each, AsyncIO):  # the others' hooks would open ports and connections
                each.before_worker_boot(broker, None)  # type: ignore[no-untyped-call]
                stack.callback(each.after_worker_shutdown, broker, None)
        yield


def _run(broker: Any, data: bytes) -> bool | None:
    message = MessageProxy(Message.decode(data))
    actor, result, was_called = broker.get_actor(message.actor_name), None, False
    try:
        broker.emit_before("process_message", message)
        if was_called := not message.failed:
            result = actor(*message.args, **message.kwargs)
        broker.emit_after("process_message", message, result=result)
    except SkipMessage:
        broker.emit_after("skip_message", message)
    except Exception as error:
        message.stuff_exception(error)
        expected = message.options.get("throws") or actor.options.get("throws") or ()
        if not isinstance(error, (Retry, RateLimitExceeded, expected)):
            sdk.capture_as_an_integration_would(error)
        broker.emit_after("process_message", message, exception=error)
    return not message.failed if was_called else None
