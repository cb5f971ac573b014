"""arq: `install(WorkerSettings)`."""

import copy
import functools
import logging
import sys
import time
from contextlib import suppress
from typing import Any

from arq.constants import job_key_prefix, retry_key_prefix
from arq.jobs import SerializationError, deserialize_job
from arq.worker import Function, JobExecutionFailed, Worker

from ..._base.log import log_and_suppress
from ..._base.records import Default, Duration
from .. import (
    Defaults,
    SortedSetWaker,
    UnknownJobs,
    mark_installed,
    offer_redis,
    report_expired,
    report_killed,
    supervise,
)
from .._plumbing.versions import require
from . import _patches
from ._later import DAY, KEY, key_for, later, life_left, ran_out_key, waiting_key
from ._run import DEFAULTS, STARTED, WAKER, ArqRun, budget_of, quieten_kill

__all__ = ["install"]


def install(
    settings: Any, *, default: Default = None, keep_unknown: Duration | None = UnknownJobs.KEEP
) -> None:
    """Let the decorators on the jobs of these worker settings, a class or a dict, steer retries."""
    require("arq", "0.28", "0.28", Worker, *_patches.NEEDS)
    mark_installed("arq")
    ours = {KEY: UnknownJobs(keep_unknown), DEFAULTS: Defaults(default)}
    if isinstance(settings, dict):
        settings["ctx"] = {**(settings.get("ctx") or {}), **ours}
    else:
        settings.ctx = {**(vars(settings).get("ctx") or {}), **ours}
    _patches.around_each_worker(_main)
    logging.getLogger("arq.worker").addFilter(quieten_kill)


async def _main(main: Any, worker: Any) -> None:
    if KEY in worker.ctx and not isinstance(worker.functions, _Functions):
        _patches.replace_functions(worker, _Functions(worker))
        _patches.around_jobs_that_never_run(worker, _finish_failed_job)
        worker.on_startup = functools.partial(_on_startup, worker, worker.on_startup)
    try:
        await main(worker)
    finally:
        if waker := vars(worker).pop(WAKER, None):
            waker.stop()


async def _on_startup(worker: Any, theirs: Any, ctx: Any) -> None:
    """By now the worker has connected."""
    offer_redis(lambda: worker.pool.connection_pool)
    with log_and_suppress("setting up the waking of held jobs"):
        vars(worker)[WAKER] = waker = _Waker(worker.pool.connection_pool, worker.queue_name)
        waker.start()
    if theirs:
        await theirs(ctx)


class _Waker(SortedSetWaker):
    scores_a_second = 1000


class _Functions(dict[str, Any]):
    """The worker's functions, supervised, and a stand-in for any that it lacks."""

    def __init__(self, worker: Any) -> None:
        self._worker, self.declared = worker, worker.functions
        for name, function in worker.functions.items():
            self[name] = supervised = copy.copy(function)
            job = supervise(function.coroutine, functools.partial(ArqRun, worker, function))
            supervised.coroutine = functools.partial(_timed, job)

    def __missing__(self, name: str) -> Function:
        if not (self._worker.ctx[KEY] and self._worker.retry_jobs):
            raise KeyError(name)
        put_back: Any = functools.partial(_put_back, self._worker, name)
        return Function(name, put_back, None, None, None, sys.maxsize)


def _timed(job: Any, ctx: Any, /, *args: Any, **kwargs: Any) -> Any:
    """arq calls this just before it starts the job's clock. The coroutine starts later."""
    ctx[STARTED] = time.monotonic()
    return job(ctx, *args, **kwargs)


async def _finish_failed_job(worker: Any, finish: Any, job_id: str, result: bytes | None) -> None:
    """arq calls this for a job that it ends without running."""
    with log_and_suppress("looking for an expired retry"):
        waiting = await worker.pool.get(waiting_key(job_id))
        if waiting and not await worker.pool.exists(job_key_prefix + job_id):
            attempts, _, name = waiting.decode().partition(" ")
            function = getattr(worker.functions.declared.get(name), "coroutine", None)
            # Its arguments have expired too, so only an upstream with a fixed name is found.
            report_expired(name, int(attempts), job_id, function)
    with log_and_suppress("looking for a killed job"):
        await _report_if_killed(worker, job_id)
    await finish(job_id, result)


async def _report_if_killed(worker: Any, job_id: str) -> None:
    """A job that is past its last try, and never asked for another, did not live to end it."""
    keys = job_key_prefix + job_id, retry_key_prefix + job_id, ran_out_key(job_id)
    stored, tries, ran_out = await worker.pool.mget(keys)
    if ran_out:
        await worker.pool.delete(ran_out_key(job_id))
    elif stored:
        with suppress(SerializationError, KeyError):  # arq has logged these
            name = deserialize_job(stored, deserializer=worker.job_deserializer).function
            function, runs = worker.functions.declared[name], int(tries) - 1
            has_rules = worker.ctx[DEFAULTS].cover(function.coroutine)
            if has_rules and runs >= budget_of(worker, function):
                report_killed(name, job_id, runs, "its worker ended during its last try")


async def _put_back(worker: Any, name: str, ctx: Any, /, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    unknown, life = ctx[KEY], await life_left(worker, ctx)
    since = unknown.since(await worker.pool.get(key_for("unknown_since", ctx)))
    error: Exception = JobExecutionFailed(f"function {name!r} not found")

    def spend_no_try(pipeline: Any) -> None:
        pipeline.set(key_for("unknown_since", ctx), since, ex=DAY)
        pipeline.decr(retry_key_prefix + ctx["job_id"])

    async def send(wait: float) -> None:
        nonlocal error
        error = await later(worker, ctx, wait, None, life is None, spend_no_try)

    await unknown.put_back_async(name, since, error, send, expires_in=life, id=ctx["job_id"])
    raise error
