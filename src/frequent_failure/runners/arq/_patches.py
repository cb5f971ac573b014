"""Where the adapter reaches into arq, and why no public hook serves."""

import functools
from typing import Any

from arq.worker import Worker

from .._plumbing.patching import Around, patch

#: What the adapter needs of a `Worker`.
NEEDS = "main", "finish_failed_job"


@functools.cache
def around_each_worker(around: Around) -> None:
    """No hook is given the worker, and only it knows the functions and their budgets."""
    patch(Worker, "main", around)


def replace_functions(worker: Any, functions: dict[str, Any]) -> None:
    """No hook is given a job's error, or hears of a function that the worker lacks."""
    worker.functions = functions


def around_jobs_that_never_run(worker: Any, around: Around) -> None:
    """No hook hears of a job that has expired, or is past its last try."""
    patch(worker, "finish_failed_job", functools.partial(around, worker))
