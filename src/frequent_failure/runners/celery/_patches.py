"""Where the adapter reaches into Celery, and why no public hook serves."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from celery import Celery, Task
from celery._state import connect_on_app_finalize

from .._plumbing.patching import Around, patch


def for_each_task(app: Celery, action: Callable[[Task], object]) -> None:
    """No signal tells of a new task, and `app.tasks` would finalize the app before its time."""
    registry = app._tasks

    class Registry(type(registry)):  # type: ignore[misc]
        def __setitem__(self, name: str, task: Task) -> None:
            action(task)
            super().__setitem__(name, task)

    registry.__class__ = Registry
    for task in registry.values():
        action(task)


def for_each_app(action: Callable[[Celery], object]) -> None:
    """A spawned child unpickles its own app, and builds its tasks before it sends any signal."""
    connect_on_app_finalize(action)


def wrap_the_function(task: Task, wrap: Callable[[Any], Any]) -> None:
    """Inside `autoretry_for`, which would publish a retry before any signal let us decide."""
    slot = "_orig_run" if has_autoretry(task) else "run"
    setattr(task, slot, wrap(getattr(task, slot)))


def has_autoretry(task: Task) -> bool:
    return hasattr(task, "_orig_run")


def stop_autoretry(task: Task, request: Any) -> None:
    """No option stops one run's retry. For a direct call, it raises and does not publish."""
    if has_autoretry(task):
        request.called_directly = True


def sending_with(task: Task, apply_async: Callable[..., Any]) -> Task:
    """A copy whose `retry` publishes another way. It takes no producer that could."""
    copy = object.__new__(type(task))
    vars(copy).update(vars(task), apply_async=apply_async)
    return copy


def intercept_messages(consumer: Any, on_message: Around, on_unknown: Around) -> None:
    """The signals `task_received` and `task_unknown` come too late to put a message back."""
    patch(consumer, "create_task_handler", lambda create: functools.partial(on_message, create()))
    patch(consumer, "on_unknown_task", on_unknown)


@contextmanager
def options_for_one_request(task: Task, options: dict[str, Any]) -> Iterator[None]:
    """Celery reads from the task alone whether a killed run is requeued. The main process deals
    with one request at a time."""
    before = {name: vars(task)[name] for name in options if name in vars(task)}
    vars(task).update(options)
    try:
        yield
    finally:
        for name in options:
            del vars(task)[name]
        vars(task).update(before)


def take_from_timer(
    timer: Any, is_wanted: Callable[[Any], bool]
) -> Iterator[tuple[Any, Callable[[], Any]]]:
    """Requests, each with what would have started it. Celery cannot bring a countdown forward."""
    from celery.worker.request import Request

    for scheduled in list(timer.schedule.queue):
        entry = scheduled.entry
        request = entry.args[0] if entry.args else None
        if isinstance(request, Request) and not entry.canceled and is_wanted(request):
            start = functools.partial(entry.fun, *entry.args)
            # Not `cancel`: the timer would keep the message, and gevent's would still run it.
            entry.fun, entry.args = lambda: None, ()
            yield request, start
