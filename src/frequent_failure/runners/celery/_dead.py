"""Parks a copy of each task that we give up on. A worker on that queue is the replay."""

from typing import Any

from kombu.utils.uuid import uuid

from .. import log_and_suppress
from ._later import HEADERS, send

_REPLAY = "frequent_failure_replay"


def park(task: Any, request: Any) -> None:
    name, headers = task._frequent_failure._frequent_failure.dead_queue, request.headers or {}
    if name is None or request.is_eager or _REPLAY in headers:  # or a replay would never end
        return
    with log_and_suppress("parking a dead task"):
        queues = task.app.amqp.queues
        # Not `queues[name]`, which would add it to those that this worker listens on.
        queue = queues.get(name) or queues.new_missing(name)
        # A new id, since the old may be revoked. Its chord has been told of the failure already.
        fresh = {"task_id": uuid(), "retries": 0, "expires": None, "chord": None, "group_id": None}
        stale = "sentry-monitor", "headers", *HEADERS
        kept = {k: v for k, v in headers.items() if not k.startswith(stale)}
        copy = task.signature_from_request(request, queue=queue, **fresh)
        send(
            task,
            copy.args,
            copy.kwargs,
            **{**copy.options, "headers": {**kept, _REPLAY: request.id}},
        )
