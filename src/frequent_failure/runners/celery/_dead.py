"""Keeps a copy of each task that fails for good, in a queue that no worker listens on."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from kombu.utils.uuid import uuid

from .. import log_and_suppress, message_of
from ._later import HEADERS, republish, send

#: The header with the id that the task died under, and the one with the rest of `Death`.
_ID, _DEATH = "frequent_failure_replay", "frequent_failure_death"
#: A quorum queue drops a message on its twentieth delivery, and each listing is one.
_DELIVERIES, _RENEW_AT = "x-delivery-count", 10


class Death(NamedTuple):
    """A copy that an older release made has none of these."""

    task: str = ""
    at: float | None = None
    error: str = ""
    #: The way to the task's own queue.
    exchange: str = ""
    routing_key: str | None = None


class Copy(NamedTuple):
    id: str
    death: Death
    message: Any


def on_failure(sender: Any, exception: BaseException, **_: Any) -> None:
    # With no request, this is the main process, which knows better whether the task runs again.
    if hasattr(sender, "_frequent_failure") and not sender.request.called_directly:
        park(sender, sender.request, exception)


def park(task: Any, request: Any, error: BaseException | str) -> None:
    name, headers = task._frequent_failure._frequent_failure.dead_queue, request.headers or {}
    if name is None or request.is_eager or request.get("frequent_failure_is_parked"):
        return
    with log_and_suppress("keeping a dead task"):
        if not isinstance(error, str):
            error = f"{error.__class__.__name__}: {message_of(error)}"[:500]
        exchange, key = map((request.delivery_info or {}).get, ("exchange", "routing_key"))
        death = Death(task.name, time.time(), error, exchange or "", key)
        if _ID in headers:  # a worker that listens on the dead queue would run it for ever
            name, before = _second(name), _death_in(headers)
            death = death._replace(exchange=before.exchange, routing_key=before.routing_key)
        # A new id, since the old may be revoked. Its chord has been told of the failure already.
        fresh = {"task_id": uuid(), "retries": 0, "expires": None, "chord": None, "group_id": None}
        stale = "sentry-monitor", "headers", "redelivered", _DELIVERIES, *HEADERS
        # Sentry's monitor of beat tasks mixes the properties in, and they hold the headers again.
        names = headers.keys() - (request.properties or {})
        kept = {name: headers[name] for name in names if not name.startswith(stale)}
        kept |= {_ID: request.id, _DEATH: json.dumps(death)}
        copy = task.signature_from_request(request, queue=_queue(task.app, name), **fresh)
        send(task, copy.args, copy.kwargs, **{**copy.options, "headers": kept})
        request.frequent_failure_is_parked = True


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
                    copies.append(Copy(headers.get(_ID, "?"), _death_in(headers), message))
            yield sorted(copies, key=lambda copy: copy.death.at or 0)
        finally:
            for copy in copies:
                _put_back(app, copy.message)


def rerun(app: Any, copy: Copy) -> None:
    message, death = copy.message, copy.death
    exchange, key = death.exchange, death.routing_key
    if key is None:
        exchange, key = "", app.amqp.router.route({}, death.task)["queue"].name
    dropped = _ID, _DEATH, _DELIVERIES, "redelivered"
    headers = {k: v for k, v in message.headers.items() if k not in dropped}
    republish(app, message, headers, exchange, key)
    message.ack()


def _put_back(app: Any, message: Any) -> None:
    if message.acknowledged:
        return
    if message.headers.get(_DELIVERIES, 0) < _RENEW_AT:
        message.requeue()
        return
    headers = {k: v for k, v in message.headers.items() if k != _DELIVERIES}
    route = map(message.delivery_info.get, ("exchange", "routing_key"))
    republish(app, message, headers, *route)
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
