"""Celery on the simulated worker: its own messages, run by its own tracer."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import Any
from unittest import mock

from celery import signals, states
from celery.app.task import Context
from celery.app.trace import build_tracer
from celery.backends.cache import CacheBackend
from kombu import serialization

from .._sentry import sdk
from ..runners.celery._later import HELD_FOR, due, timestamp
from ._worker import Worker


@contextmanager
def diverted(app: Any, worker: Worker) -> Iterator[None]:
    def send(producer: Any, name: str, message: Any, **options: Any) -> None:
        headers = {**message.headers, **(options.get("headers") or {})}
        body = serialization.dumps(
            message.body, options.get("serializer") or app.conf.task_serializer
        )
        run = functools.partial(_run, app, worker, headers, body, options)
        if getattr(options.get("queue"), "name", "") != _dead_queue(app):
            worker.schedule(
                name, headers["id"], due(headers) - worker.now, run, headers.get(HELD_FOR)
            )

    backend = CacheBackend(app, url="memory://")
    with ExitStack() as stack:
        for patch in (
            mock.patch.dict(app.conf.changes, task_always_eager=False, task_protocol=2),
            mock.patch.dict(vars(app.amqp), send_task_message=send),
            mock.patch.object(app, "_backend_cache", backend),
            mock.patch.object(app, "now", lambda: datetime.fromtimestamp(worker.now, app.timezone)),
        ):
            stack.enter_context(patch)
        yield


def _dead_queue(app: Any) -> str | None:
    return app._frequent_failure.dead_queue if hasattr(app, "_frequent_failure") else None


def _run(app: Any, worker: Worker, headers: Any, body: Any, options: Any) -> bool:
    content_type, encoding, data = body
    args, kwargs, embedded = serialization.loads(data, content_type, encoding, force=True)
    task, queue = app.tasks[headers["task"]], getattr(options.get("queue"), "name", None)
    route = {"exchange": "", "routing_key": queue or options.get("routing_key")}
    request = {**headers, **embedded, "args": args, "kwargs": kwargs, "delivery_info": route}
    if 0 < timestamp(headers["expires"]) < worker.now:
        facts = {"terminated": False, "signum": None, "expired": True}
        signals.task_revoked.send(sender=task, request=Context(request), **facts)
        return False
    trace = build_tracer(task.name, task, app=app)
    _, outcome, *_ = trace(headers["id"], args, kwargs, request)
    has_failed = outcome is not None and outcome.state in (states.FAILURE, states.REJECTED)
    if (
        has_failed
        and outcome.state == states.FAILURE
        and not isinstance(outcome.retval, task.throws)
    ):
        sdk.capture_as_an_integration_would(outcome.retval)
    return not has_failed
