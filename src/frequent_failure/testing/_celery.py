"""Celery on the simulated worker: its own messages, run by its own tracer."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import Any
from unittest import mock

from celery import signals, states
from celery.app.task import Context
from celery.app.trace import build_tracer
from celery.backends.cache import CacheBackend
from celery.utils.functional import LRUCache
from kombu import serialization

from .._sentry import sdk
from ..runners.celery._later import HELD_FOR, due, timestamp
from ._worker import Worker

_SETTINGS = {"task_always_eager": False, "task_protocol": 2, "task_send_sent_event": False}


@contextmanager
def diverted(app: Any, worker: Worker) -> Iterator[None]:
    backend = CacheBackend(app, url="memory://")  # which also loads the app's settings
    backend.client.cache = LRUCache()  # in place of the one that the whole process shares
    broker, send = _Broker(app, worker), app.amqp.send_task_message

    def send_here(producer: Any, *args: Any, **options: Any) -> Any:
        return send(broker, *args, **{**options, "retry": False})

    with ExitStack() as stack:
        for patch in (
            mock.patch.dict(app.conf.changes, _SETTINGS),
            mock.patch.dict(vars(app.amqp), send_task_message=send_here),
            mock.patch.object(app, "_backend_cache", backend),
            mock.patch.object(app.control, "revoke", broker.revoke),
        ):
            stack.enter_context(patch)
        yield


class _Broker:
    def __init__(self, app: Any, worker: Worker) -> None:
        self._app, self._worker = app, worker
        self._expiries: dict[str, str | None] = {}
        self._revoked: set[str] = set()

    def publish(self, body: Any, headers: Any, serializer: str, routing_key: str, **_: Any) -> None:
        """As kombu's producer has it."""
        name, id = headers["task"], headers["id"]
        if name not in self._app.tasks:  # it is another service's to run
            self._worker.register(name, id)
            return
        expires = self._expiries.setdefault(id, self._simulated(headers["expires"]))
        headers = {**headers, "eta": self._simulated(headers["eta"]), "expires": expires}
        message = headers, serialization.dumps(body, serializer), routing_key
        run = functools.partial(self._run, *message)
        self._worker.schedule(name, id, due(headers) - self._worker.now, run, headers.get(HELD_FOR))

    def revoke(self, task_id: str | list[str], **_: Any) -> None:
        self._revoked.update([task_id] if isinstance(task_id, str) else task_id)

    def _simulated(self, moment: str | None) -> str | None:
        """Celery reads the real clock, so only the distance to its times means anything."""
        ahead = self._worker.now - datetime.now(UTC).timestamp()
        return moment and datetime.fromtimestamp(timestamp(moment) + ahead, UTC).isoformat()

    def _run(self, headers: Any, body: Any, queue: str) -> bool | None:
        content_type, encoding, data = body
        args, kwargs, embedded = serialization.loads(data, content_type, encoding, force=True)
        task, id = self._app.tasks[headers["task"]], headers["id"]
        route = {"exchange": "", "routing_key": queue}
        request = {**headers, **embedded, "args": args, "kwargs": kwargs, "delivery_info": route}
        has_expired = 0 < timestamp(headers["expires"]) < self._worker.now
        if has_expired or id in self._revoked:
            facts = {"terminated": False, "signum": None, "expired": has_expired}
            signals.task_revoked.send(sender=task, request=Context(request), **facts)
            return None
        _, outcome, *_ = build_tracer(task.name, task, app=self._app)(id, args, kwargs, request)
        state = outcome and outcome.state
        if state == states.FAILURE and not isinstance(outcome.retval, tuple(task.throws)):
            sdk.capture_as_an_integration_would(outcome.retval)
        if state == states.REJECTED and outcome.retval.requeue and task.acks_late:
            again = functools.partial(self._run, headers, body, queue)
            self._worker.schedule(task.name, id, 0, again)
        return state not in (states.FAILURE, states.REJECTED)
