"""Celery logs an error for a chord with a failed member, perhaps on another worker. If we have
answered for that member, the line must not become a second event."""

import logging
import re
from typing import Any

from celery import current_task, states
from celery.result import result_from_tuple

from ..._base.log import log_and_suppress
from .. import mark_as_echo


def watch() -> None:
    for name in ("celery.backends.redis", "celery.backends.base", "celery.app.builtins"):
        logging.getLogger(name).addFilter(_quieten)


def is_redis(backend: Any) -> bool:
    # By name, since its module does not import without redis-py.
    return any(base.__name__ == "RedisBackend" for base in type(backend).__mro__)


def answer_for(backend: Any, request: Any) -> None:
    if (request.chord or request.chain) and not request.is_eager:
        with log_and_suppress("marking a chord's task"):
            if is_redis(backend):
                backend.set(_key(request.id), "1")
            else:  # all that every backend can store is a result
                backend.store_result(_key(request.id), True, states.SUCCESS)


def _is_answered(backend: Any, task_id: str) -> bool:
    if is_redis(backend):
        return bool(backend.get(_key(task_id)))
    return bool(backend.get_state(_key(task_id)) == states.SUCCESS)


def _key(task_id: str) -> str:
    return f"frequent_failure:answered:{task_id}"


def _quieten(record: logging.LogRecord) -> bool:
    with log_and_suppress("reading a chord's error"):
        if current_task and str(record.msg).startswith("Chord %r raised"):
            failed = re.findall(r"Dependency (\S+) raised", record.getMessage())[:1] or _failed()
            if failed and all(_is_answered(current_task.backend, each) for each in failed):
                mark_as_echo(record)
    return True


def _failed() -> list[str]:
    """On a backend that polls, the line names no member, but the polling task has them all."""
    if current_task.name != "celery.chord_unlock":
        return []
    members = (
        result_from_tuple(m, current_task.app) for m in current_task.request.kwargs["result"]
    )
    return [each.id for each in members if getattr(each, "state", None) in states.PROPAGATE_STATES]
