"""Puts back the jobs that an RQ worker does not know."""

from importlib import import_module
from typing import Any

from .. import UnknownJobs


def put_back(run: Any, error: BaseException, job: Any, send: Any) -> bool:
    """Schedule the job again if this worker lacks it and it may still wait. Return whether so."""
    if not (run.unknown and _is_unknown(job)):
        return False
    run.notes[UnknownJobs.SINCE] = since = run.unknown.since(run.notes.get(UnknownJobs.SINCE))
    if run.unknown.put_back(run.name, since, error, send, id=job.id):
        return True
    job.retries_left = 0  # or each of its retries would wait as long, and be reported, again
    job.connection.hset(job.key, "retries_left", 0)
    return False


def _is_unknown(job: Any) -> bool:
    """RQ raises one error for a missing name and for a module that breaks as it is imported."""
    if job.instance is not None:
        return not hasattr(job.instance, job.func_name)
    found, path = None, []
    for part in job.func_name.split("."):
        path.append(part)
        if hasattr(found, part):
            found = getattr(found, part)
            continue
        try:
            found = import_module(".".join(path))
        except Exception as error:
            return isinstance(error, ModuleNotFoundError) and error.name == ".".join(path)
    return False
