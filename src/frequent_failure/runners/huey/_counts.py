"""Keeps a task's runs, postponements and age in storage, as its message has no field for them. An
extra keyword argument would break a worker that does not have this library."""

from typing import Any

RUNS, WAITS, SINCE = "runs", "postponed", "unknown_since"


def add(storage: Any, what: str, task: Any, amount: int = 1) -> int:
    key = _key(what, task)
    if hasattr(storage, "incr"):
        return int(storage.incr(key, amount))
    stored = storage.peek_data(key)  # Huey 2 has no counters. One worker at a time has this task.
    count = amount + (int(stored) if isinstance(stored, (bytes, str)) else 0)
    if amount:
        storage.put_data(key, str(count).encode())
    return count


def may_exist(task: Any) -> bool:
    """Whether the task may have run before. Only those pay for a round trip as they end."""
    return task.eta is not None or bool(task.retries != task.default_retries)


def mark_for_retry(task: Any, now: Any) -> None:
    """See that `may_exist` holds once Huey has spent a retry. It mostly does by itself."""
    if task.eta is None and task.retries - 1 == task.default_retries:
        task.eta = now


def forget(storage: Any, task: Any) -> None:
    for what in (RUNS, WAITS, SINCE):
        getattr(storage, "delete_counter", storage.delete_data)(_key(what, task))


def _key(what: str, task: Any) -> str:
    return f"frequent_failure:{what}:{task.id}"
