"""Where the adapter reaches into Huey, and why no public hook serves."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from huey.api import Huey

from .._plumbing.patching import Around, patch

#: What the adapter needs of an instance.
NEEDS = "_registry._registry", "_get_timestamp", "deserialize_task", "read_schedule"


def task_classes(huey: Huey) -> list[Any]:
    return list(huey._registry._registry.values())


def function_of(task_class: Any) -> Any:
    """A task's class keeps its function only in a closure."""
    execute = inspect.unwrap(task_class.execute)
    return inspect.getclosurevars(execute).nonlocals.get("func", task_class.execute)


def wrap_each_task(huey: Huey, wrapped: Callable[[Any], Any]) -> None:
    """On its class, since Sentry wraps the instance before any `pre_execute` hook could. No signal
    tells of a new class."""

    def register(original: Any, task_class: Any) -> Any:
        task_class.execute = wrapped(task_class)
        return original(task_class)

    for task_class in task_classes(huey):
        task_class.execute = wrapped(task_class)
    patch(huey._registry, "register", register)


def around_executions(huey: Huey, around: Around) -> None:
    """No signal tells of a retry that cannot be published, or comes after one that is."""
    patch(huey, "execute", functools.partial(around, huey))


def around_the_schedule(huey: Huey, read: Around, enqueue: Around) -> None:
    """Huey takes a task off its schedule, and only logs it if the queue then refuses it."""
    patch(huey, "read_schedule", read)
    patch(huey, "enqueue", functools.partial(enqueue, huey))


def around_messages(huey: Huey, load: Around, dump: Around) -> None:
    """Huey loses an unknown task as it decodes it, in the worker and in the scheduler alike."""
    patch(huey, "deserialize_task", functools.partial(load, huey))
    patch(huey, "serialize_task", functools.partial(dump, huey))


def around_the_last_act(huey: Huey, around: Around) -> None:
    """No signal comes after the application's own handlers of an interrupted task."""
    patch(huey, "notify_interrupted_tasks", around)
