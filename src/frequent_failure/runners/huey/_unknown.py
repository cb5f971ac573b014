"""Puts back the tasks that a Huey worker does not know."""

import random
from contextlib import suppress
from datetime import timedelta
from typing import Any

from huey.api import Huey, Task
from huey.exceptions import HueyException
from huey.utils import normalize_time

from .. import UnknownJobs
from . import _counts


class UnknownTask(Task):  # type: ignore[misc]
    """Carries a message that names an unknown task through the queue and the schedule."""

    def __init__(self, message: Any, error: HueyException) -> None:
        super().__init__(id=message.id, eta=message.eta, priority=message.priority)
        self.message, self.error = message, error
        self.name = str(error).removesuffix(" not found in TaskRegistry")  # perhaps a later step


def load(huey: Huey, original: Any, data: bytes) -> Task:
    try:
        task = original(data)
    except HueyException as error:
        if not (huey._frequent_failure and str(error).endswith("not found in TaskRegistry")):
            raise
        return UnknownTask(huey.serializer.deserialize(data), error)
    task.kwargs.pop(UnknownJobs.SINCE, None)  # where stored format 1 has the age
    return task


def dump(huey: Huey, original: Any, task: Task) -> Any:
    return (
        huey.serializer.serialize(task.message) if isinstance(task, UnknownTask) else original(task)
    )


def put_back(huey: Huey, task: UnknownTask) -> None:
    unknown, since = (
        huey._frequent_failure,
        (task.message.kwargs or {}).pop(UnknownJobs.SINCE, None),
    )
    stored = 0

    def send(wait: float) -> None:
        nonlocal stored
        stored = stored or _counts.add(huey.storage, _counts.SINCE, task, int(since))
        # Any worker that then runs it sees that it has waited, and forgets its age.
        task.message = task.message._replace(eta=huey._get_timestamp())
        task.eta = normalize_time(delay=timedelta(seconds=wait), utc=huey.utc)
        huey.add_schedule(task)

    with suppress(Exception):  # the job is then put back as any other, or reported
        if not huey.ready_to_run(task):
            huey.add_schedule(task)
            return
        stored = _counts.add(huey.storage, _counts.SINCE, task, 0)
        # The scheduler and idle workers both keep a one-second beat, so one worker can be first
        # in line every time. Half the time, offer the job to the others while this one is busy.
        if stored and random.random() < 0.5:
            huey.storage.enqueue(huey.serialize_task(task), task.priority)
            return
    since = unknown.since(stored or since)
    if not unknown.put_back(task.name, since, task.error, send, id=task.id):
        _counts.forget(huey.storage, task)
        raise task.error
