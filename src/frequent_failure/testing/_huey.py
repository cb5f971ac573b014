"""Huey on the simulated worker: its own messages, run by its own `execute`."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import Any
from unittest import mock

from huey import signals
from huey.storage import MemoryStorage

from .._sentry import sdk
from ._worker import Worker


@contextmanager
def diverted(huey: Any, worker: Worker) -> Iterator[None]:
    ended_well: dict[str, bool] = {}

    def keep(data: bytes, eta: datetime | None = None) -> None:
        task = huey.deserialize_task(data)
        # Huey reads the real clock, so only the distance between its times means anything.
        wait = (eta - huey._get_timestamp()).total_seconds() if (eta := eta or task.eta) else 0
        name = f"{type(task).__module__}.{type(task).__name__}"
        worker.schedule(name, task.id, wait, functools.partial(run, task))

    def run(task: Any) -> bool | None:
        task.eta = task.eta and huey._get_timestamp()
        huey.execute(task)
        return ended_well.pop(task.id, None)

    def on_signal(signal: str, task: Any, error: BaseException | None = None) -> None:
        ended_well[task.id] = signal == signals.SIGNAL_COMPLETE
        if error is not None:
            sdk.capture_as_an_integration_would(error)

    storage = MemoryStorage(huey.name)
    storage.enqueue = lambda data, priority=None: keep(data)
    storage.add_to_schedule = lambda data, eta, *rest: keep(data, eta)
    huey.signal(signals.SIGNAL_EXECUTING, signals.SIGNAL_COMPLETE, signals.SIGNAL_ERROR)(on_signal)
    with ExitStack() as stack:
        stack.callback(huey.disconnect_signal, on_signal)
        stack.enter_context(mock.patch.multiple(huey, storage=storage, _immediate=False))
        yield
