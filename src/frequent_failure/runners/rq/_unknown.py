"""Puts back the jobs that an RQ worker does not know."""

from importlib import import_module
from typing import Any

from .. import SINCE


def put_back(unknown: Any, name: str, error: BaseException, job: Any, send: Any) -> bool:
    """Schedule the job again if this worker lacks it and it may still wait. Return whether so."""
    if not (unknown and _is_unknown(job)):
        return False
    job.meta[SINCE] = since = unknown.since(job.meta.get(SINCE))
    if unknown.put_back(name, since, error, send, id=job.id):
        return True
    del job.meta[SINCE]
    job.retries_left = 0  # or each of its retries would wait as long, and be reported, again
    job.save()
    job.save_meta()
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
