"""Jobs whose work horse, or whole worker, is killed.

Only the work horse may import a job, and so learn that it has rules. It notes that in Redis for as
long as the job runs. Whoever takes a note that was left behind tells of the kill.
"""

import json
from typing import Any

from rq.exceptions import NoSuchJobError
from rq.job import JobStatus
from rq.registry import StartedJobRegistry

from ..._base.log import log_and_suppress
from .. import report_killed
from . import _notes
from ._notes import RUNS

_MAY_RUN_AGAIN = {JobStatus.STARTED, JobStatus.QUEUED, JobStatus.SCHEDULED, JobStatus.DEFERRED}


def note_the_start(job: Any, run: Any) -> None:
    with log_and_suppress("noting a job's start"):
        runs = run.notes.get(RUNS, 0) + 1
        job.connection.hset(_key(job.origin), job.id, json.dumps([run.name, runs]))
        job._frequent_failure_noted_in = _key(job.origin)  # a retry may change its queue


def note_the_end(job: Any) -> None:
    if key := vars(job).pop("_frequent_failure_noted_in", None):
        with log_and_suppress("noting a job's end"):
            job.connection.hdel(key, job.id)


def on_horse_killed(original: Any, worker: Any, job: Any, pid: Any, status: Any, *rest: Any) -> Any:
    with log_and_suppress("looking for a killed job"):
        if note := _take(job.connection, job.origin, job.id):
            why = f"its work horse ended with the wait status {status}"
            report_killed(note[0], job.id, note[1], why, will_rerun=bool(job.should_retry))
            if job.should_retry:  # a killed run is a run
                _notes.put(job, {RUNS: note[1]}, job.connection, 0, is_ours=False)
    return original(worker, job, pid, status, *rest)


def report_abandoned(original: Any, worker: Any) -> None:
    """Any process that reads the registry, such as a dashboard, may be the one that fails a job
    whose worker is gone. So a worker looks at what became of each."""
    original(worker)
    for queue in worker.queues:
        with log_and_suppress("looking for abandoned jobs"):
            for id in map(bytes.decode, queue.connection.hkeys(_key(queue.name))):
                _report_if_abandoned(queue, id)


def _report_if_abandoned(queue: Any, id: str) -> None:
    try:
        job = queue.job_class.fetch(id, connection=queue.connection, serializer=queue.serializer)
    except NoSuchJobError:  # it was deleted, or kept no result
        _take(queue.connection, queue.name, id)
        return
    if job.get_status(refresh=False) in _MAY_RUN_AGAIN:
        return
    result = job.latest_result()
    is_abandoned = result is not None and "AbandonedJobError" in (result.exc_string or "")
    if (note := _take(queue.connection, queue.name, id)) and is_abandoned:
        report_killed(note[0], id, note[1], "its worker ended, and RQ found it abandoned")


def _take(connection: Any, queue: str, id: str) -> Any:
    note, _ = connection.pipeline().hget(_key(queue), id).hdel(_key(queue), id).execute()
    return note and json.loads(note)


def _key(queue: str) -> str:
    return f"{StartedJobRegistry.key_template.format(queue)}:frequent_failure"
