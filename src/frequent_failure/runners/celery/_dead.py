"""Keeps a copy of each task that fails for good, in a queue that no worker listens on."""

import functools
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from celery import signals
from celery.exceptions import MaxRetriesExceededError
from celery.utils.serialization import UnpickleableExceptionWrapper
from kombu.utils.uuid import uuid

from ..._base.log import log_and_suppress
from ..._base.text import message_of
from ._later import HEADERS, republish
from ._outbox import Outbox

#: The header with the id that the task died under, and the one with the rest of `Death`.
_ID, _DEATH = "frequent_failure_replay", "frequent_failure_death"
#: A quorum queue drops a message on its twentieth delivery, and each listing is one.
_DELIVERIES, _RENEW_AT = "x-delivery-count", 10


class Death(NamedTuple):
    """A copy that an older release made has none of these."""

    task: str = ""
    at: float | None = None
    error: str = ""
    queue: str | None = None


class Copy(NamedTuple):
    id: str
    death: Death
    message: Any
    #: Where it is kept.
    queue: str


def park(request: Any, error: BaseException | str, traceback: str = "") -> None:
    """In the main process, which has the message as it was sent. The task may have changed its
    arguments, and to publish the task anew would take its routes and checks."""
    app, message = request.task._frequent_failure, request.message
    if (name := app._frequent_failure.dead_queue) is None:
        return
    with log_and_suppress("keeping a dead task"):
        queue = request.task._frequent_failure_queue_of(message)
        if _ID in message.headers:  # a worker that listens on the dead queue would run it for ever
            name, queue = _second(name), _death_in(message.headers).queue
        stale = "sentry-monitor", "headers", "redelivered", _DELIVERIES, *HEADERS
        headers = {k: v for k, v in message.headers.items() if not k.startswith(stale)}
        text = error if isinstance(error, str) else _describe(error, traceback)
        death = Death(request.task.name, time.time(), text[:500], queue)
        headers |= {_ID: request.id, _DEATH: json.dumps(death)}
        id = request.id
        if "id" in headers:  # or it is in protocol 1, which keeps these in the body
            # A new id, since the old may be revoked. Its chord has been told of the failure.
            headers |= dict.fromkeys(("eta", "expires", "group", "group_index"))
            headers |= {"id": (id := uuid()), "retries": 0}
        options = {"correlation_id": id, "declare": [_queue(app, name)]}
        _outbox().send(functools.partial(republish, app, message, headers, name, **options))


@functools.cache
def _outbox() -> Outbox:
    signals.worker_shutdown.connect((outbox := Outbox()).close)
    return outbox


def _describe(error: BaseException, traceback: str) -> str:
    """The pool hands the error back pickled, so only the traceback has its cause."""
    if isinstance(error, MaxRetriesExceededError):  # whose own message is the task's arguments
        *earlier, _ = traceback.split("\n\nDuring handling of the above exception")
        cause = message_of(Exception(earlier[-1].rpartition("\n")[2])) if earlier else ""
        return "MaxRetriesExceededError" + f" after {cause}" * bool(cause)
    if isinstance(error, UnpickleableExceptionWrapper):
        return f"{error.exc_cls_name}: {message_of(error)}"
    return f"{type(error).__name__}: {message_of(error)}"


@contextmanager
def taken(app: Any) -> Iterator[list[Copy]]:
    """Every copy, oldest first. The broker has back those that are not run again in the block."""
    name, copies = app._frequent_failure.dead_queue, list[Copy]()
    with app.connection_for_read() as connection:
        connection.ensure_connection(max_retries=1)
        try:
            for each in (name, _second(name)):
                queue = _queue(app, each)(connection.default_channel)
                queue.declare()
                while (message := queue.get()) is not None:
                    headers = message.headers
                    copies.append(Copy(headers.get(_ID, "?"), _death_in(headers), message, each))
            yield sorted(copies, key=lambda copy: copy.death.at or 0)
        finally:
            for copy in copies:
                _put_back(app, copy)


def rerun(app: Any, copy: Copy) -> None:
    message, death = copy.message, copy.death
    queue = death.queue or app.amqp.router.route({}, death.task)["queue"].name
    dropped = _ID, _DEATH, _DELIVERIES, "redelivered"
    headers = {k: v for k, v in message.headers.items() if k not in dropped}
    republish(app, message, headers, queue)
    message.ack()


def _put_back(app: Any, copy: Copy) -> None:
    if (message := copy.message).acknowledged:
        return
    if message.headers.get(_DELIVERIES, 0) < _RENEW_AT:
        message.requeue()
        return
    headers = {k: v for k, v in message.headers.items() if k != _DELIVERIES}
    republish(app, message, headers, copy.queue)
    message.ack()


def _death_in(headers: Any) -> Death:
    return (
        Death(*json.loads(headers[_DEATH])) if _DEATH in headers else Death(headers.get("task", ""))
    )


def _second(name: str) -> str:
    """For a task that dies on a worker that took it straight from the dead queue."""
    return f"{name}-again"


def _queue(app: Any, name: str) -> Any:
    # Not `queues[name]`, which would add it to those that this worker listens on.
    return app.amqp.queues.get(name) or app.amqp.queues.new_missing(name)
