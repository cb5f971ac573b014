"""arq: `install(WorkerSettings)`."""

import asyncio
import copy
import functools
import inspect
import logging
import sys
import time
from collections import deque
from typing import Any

from arq.constants import job_key_prefix, retry_key_prefix
from arq.worker import Function, JobExecutionFailed, Retry, RetryJob, Worker

from . import (
    KEEP_UNKNOWN,
    MAX_WAIT,
    Duration,
    Run,
    UnknownJobs,
    is_decorated,
    log_and_suppress,
    mark_as_echo,
    mark_installed,
    offer_redis,
    report_expired,
    retry_after,
    supervise,
)

__all__ = ["install"]

_KEY = "frequent_failure"
_STARTED = "frequent_failure_started"
_DAY = 86400
# As arq names them in its log line, which follows our report.
_timed_out: deque[str] = deque(maxlen=100)


def install(settings: Any, *, keep_unknown: Duration | None = KEEP_UNKNOWN) -> None:
    """Let the decorators on the jobs of these worker settings, a class or a dict, steer retries."""
    mark_installed("arq")
    unknown = UnknownJobs(keep_unknown)
    if isinstance(settings, dict):
        settings["ctx"] = {**(settings.get("ctx") or {}), _KEY: unknown}
    else:
        settings.ctx = {**(vars(settings).get("ctx") or {}), _KEY: unknown}
    # No hook is given the worker, and only it knows the functions and their budgets.
    if not hasattr(Worker.main, _KEY):
        original = Worker.main

        @functools.wraps(original)
        async def main(worker: Any) -> None:
            if _KEY in worker.ctx and not isinstance(worker.functions, _Functions):
                worker.functions = _Functions(worker)
                worker.finish_failed_job = functools.partial(_finish_failed_job, worker)
                offer_redis(lambda: worker.pool.connection_pool)
            await original(worker)

        vars(main)[_KEY] = True
        logging.getLogger("arq.worker").addFilter(_quieten_timeout)
        Worker.main = main  # type: ignore[method-assign, assignment]


class _Functions(dict[str, Any]):
    """The worker's functions, supervised, and a stand-in for any that it lacks."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        for name, function in worker.functions.items():
            self[name] = supervised = copy.copy(function)
            job = supervise(function.coroutine, functools.partial(_ArqRun, worker, function))
            supervised.coroutine = functools.partial(_timed, job)

    def __missing__(self, name: str) -> Function:
        if not (self._worker.ctx[_KEY] and self._worker.retry_jobs):
            raise KeyError(name)
        put_back: Any = functools.partial(_put_back, name)
        return Function(name, put_back, None, None, None, sys.maxsize)


def _timed(job: Any, ctx: Any, /, *args: Any, **kwargs: Any) -> Any:
    """arq calls this just before it starts the job's clock. The coroutine starts later."""
    ctx[_STARTED] = time.monotonic()
    return job(ctx, *args, **kwargs)


def _quieten_timeout(record: Any) -> bool:
    if record.exc_info and record.args[1:] and record.args[1] in _timed_out:
        _timed_out.remove(record.args[1])
        mark_as_echo(record)
    return True


class _ArqRun(Run):
    time_limits = (asyncio.CancelledError,)

    def __init__(self, worker: Any, function: Any, ctx: Any, /, *args: Any, **kwargs: Any) -> None:
        super().__init__(function.coroutine, function.name, ctx["job_id"], args, kwargs)
        self._worker, self._ctx, self._attempt = worker, ctx, ctx["job_try"]
        budget = worker.max_tries if function.max_tries is None else function.max_tries
        self._is_last, self._declared = ctx["job_try"] >= budget, function

    @property
    def function(self) -> object:
        coroutine: Any = super().function
        # Sentry's cron monitor does not say what it wraps.
        if getattr(coroutine, "__name__", "") == "_sentry_cron_coroutine":
            return inspect.getclosurevars(coroutine).nonlocals["coroutine"]
        return coroutine

    async def count(self) -> int:
        if self._is_last:
            self._attempt += int(await self._worker.pool.get(_key("extra", self._ctx)) or 0)
        return int(self._attempt)

    async def retry(self, error: BaseException, wait: float, queue: str | None) -> Any:
        worker = self._worker
        life = await _life_left(self._ctx)
        if not worker.retry_jobs or (life is not None and life <= wait):
            return None
        moves = queue not in (None, worker.queue_name)
        async with worker.pool.pipeline(transaction=True) as pipeline:
            if self._is_last:  # hold arq's counter at its limit, and count on in ours
                pipeline.decr(f"{retry_key_prefix}{self.id}")
                pipeline.incr(_key("extra", self._ctx))
                pipeline.expire(_key("extra", self._ctx), int(wait) + _DAY)
            # What arq will not know any more, if the job expires while it waits.
            waiting = f"{self._attempt} {self.name}"
            pipeline.set(_waiting_key(self.id), waiting, ex=int(life or 0) + _DAY)
            if moves:
                pipeline.zrem(worker.queue_name, self.id)
                pipeline.zadd(queue, {self.id: int((time.time() + wait) * 1000)})
            await pipeline.execute()
        return Retry(defer=None if moves else wait)  # a deferral would put it back in this queue

    def will_rerun(self, signal: BaseException) -> bool:
        if not isinstance(signal, asyncio.CancelledError):
            return self._worker.retry_jobs and not self._is_last
        # arq cancels a job when it times out, and also when the worker stops or a user aborts it.
        function = self._declared
        timeout = self._worker.job_timeout_s if function.timeout_s is None else function.timeout_s
        if timeout is None or time.monotonic() - self._ctx[_STARTED] < timeout - 0.01:
            return True
        if is_decorated(self.function):
            _timed_out.append(
                self.name if hasattr(function, "next_run") else f"{self.id}:{self.name}"
            )
        return False

    def ran_out(self, error: BaseException) -> bool:
        return isinstance(error, (Retry, RetryJob))

    async def leave(self, error: BaseException, ask: bool) -> Any:
        if self._is_last or not ask:
            return None
        wait = max(2.0 ** min(self._attempt - 1, 20), retry_after(error))
        return await self.retry(error, min(wait, MAX_WAIT), None)


async def _finish_failed_job(worker: Any, job_id: str, result: bytes | None) -> None:
    """arq calls this for a job that it ends without running."""
    with log_and_suppress("looking for an expired retry"):
        waiting = await worker.pool.get(_waiting_key(job_id))
        if waiting and not await worker.pool.exists(job_key_prefix + job_id):
            attempts, _, name = waiting.decode().partition(" ")
            report_expired(name, int(attempts), job_id)
    await type(worker).finish_failed_job(worker, job_id, result)


async def _put_back(name: str, ctx: Any, /, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    redis, unknown = ctx["redis"], ctx[_KEY]
    since = unknown.since(await redis.get(_key("unknown_since", ctx)))
    error = JobExecutionFailed(f"function {name!r} not found")
    if (wait := unknown.wait(name, since, error, await _life_left(ctx), ctx["job_id"])) is None:
        raise error
    async with redis.pipeline(transaction=True) as pipeline:
        pipeline.set(_key("unknown_since", ctx), since, ex=_DAY)
        pipeline.decr(retry_key_prefix + ctx["job_id"])  # this was not a try
        await pipeline.execute()
    raise Retry(defer=wait)


def _key(what: str, ctx: Any) -> str:
    # With the time, because a job's id may be chosen, and used again.
    return f"{_KEY}:{what}:{ctx['job_id']}:{ctx['enqueue_time'].timestamp()}"


def _waiting_key(job_id: str | None) -> str:
    # Without the time, which is gone once the job has expired.
    return f"{_KEY}:waiting:{job_id}"


async def _life_left(ctx: Any) -> float | None:
    """arq forgets a job a day after it was due, unless told otherwise, and says nothing."""
    millis = await ctx["redis"].pttl(job_key_prefix + ctx["job_id"])
    return None if millis == -1 else max(millis, 0) / 1000
