"""Counts a task's runs and postponements in storage, as its message has no field for them. An extra
keyword argument would break a worker that does not have this library yet."""

from typing import Any

RUNS, WAITS = "runs", "postponed"


def add(storage: Any, what: str, task: Any, amount: int = 1) -> int:
    key = _key(what, task)
    if hasattr(storage, "incr"):
        return int(storage.incr(key, amount))
    stored = storage.peek_data(key)  # Huey 2 has no counters. One worker at a time has this task.
    count = amount + (int(stored) if isinstance(stored, (bytes, str)) else 0)
    if amount:
        storage.put_data(key, str(count).encode())
    return count


def forget(storage: Any, task: Any) -> None:
    for what in (RUNS, WAITS):
        getattr(storage, "delete_counter", storage.delete_data)(_key(what, task))


def _key(what: str, task: Any) -> str:
    return f"frequent_failure:{what}:{task.id}"
