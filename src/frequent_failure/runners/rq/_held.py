"""Puts a held job back in the worker, with no fork and no import of the job's module."""

from typing import Any

from .. import log_and_suppress, wait_if_held
from ._later import is_overdue, put_aside

#: The key in `job.meta` that holds a postponed job's `Run.ticket`.
TICKET = "frequent_failure_ticket"
#: The seconds of a worker's time that it takes to put a job back: here, and in a work horse.
COST, COST_OF_A_RUN = 0.005, 0.03


def execute_unless_held(original: Any, worker: Any, job: Any, queue: Any) -> Any:
    if TICKET in job.meta and not is_overdue(job):
        worker.set_state("busy")  # or SIGTERM would raise in the middle of this
        with log_and_suppress("putting back a held job"):
            if wait := wait_if_held(job.meta[TICKET], job.id, COST):
                return put_aside(worker, job, queue, None, wait)
    return original(job, queue)
