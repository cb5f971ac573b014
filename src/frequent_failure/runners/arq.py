"""arq: `install(WorkerSettings)`."""

import asyncio
import copy
import functools
import inspect
import logging
import sys
import time
from collections import deque
from contextlib import suppress
from typing import Any

from arq.constants import job_key_prefix, retry_key_prefix
from arq.jobs import SerializationError, deserialize_job
from arq.worker import Function, JobExecutionFailed, Retry, RetryJob, Worker

from . import (
    KEEP_UNKNOWN,
    Backoff,
    Default,
    Defaults,
    Duration,
    Run,
    SortedSetWaker,
    UnknownJobs,
    log_and_suppress,
    mark_as_echo,
    mark_installed,
    offer_redis,
    report_expired,
    report_killed,
    require,
    supervise,
)

__all__ = ["install"]

_KEY = "frequent_failure"
_DEFAULTS = "frequent_failure_defaults"
_STARTED = "frequent_failure_started"
_WAKER = "frequent_failure_waker"
_STOPPED = "its worker was stopped"
_DAY = 86400
_LONGEST_HOLD = 900
_BACKOFF = Backoff(lambda attempt: 2.0 ** min(attempt - 1, 20), jitter=0.15, max_wait=1800)
# As arq names them in its log line, which follows our report.
_killed: deque[str] = deque(maxlen=100)


def install(
    settings: Any, *, default: Default = None, keep_unknown: Duration | None = KEEP_UNKNOWN
) -> None:
    """Let the decorators on the jobs of these worker settings, a class or a dict, steer retries."""
    require("arq", "0.28", "0.28", Worker, "main", "finish_failed_job")
    mark_installed("arq")
    ours = {_KEY: UnknownJobs(keep_unknown), _DEFAULTS: Defaults(default)}
    if isinstance(settings, dict):
        settings["ctx"] = {**(settings.get("ctx") or {}), **ours}
    else:
        settings.ctx = {**(vars(settings).get("ctx") or {}), **ours}
    # No hook is given the worker, and only it knows the functions and their budgets.
    if not hasattr(Worker.main, _KEY):
        original = Worker.main

        @functools.wraps(original)
        async def main(worker: Any) -> None:
            if _KEY not in worker.ctx:
                return await original(worker)
            if not isinstance(worker.functions, _Functions):
                worker.functions = _Functions(worker)
                worker.finish_failed_job = functools.partial(_finish_failed_job, worker)
                worker.on_startup = functools.partial(_on_startup, worker, worker.on_startup)
            try:
                await original(worker)
            finally:
                if waker := vars(worker).pop(_WAKER, None):
                    waker.stop()

        vars(main)[_KEY] = True
        logging.getLogger("arq.worker").addFilter(_quieten_kill)
        Worker.main = main  # type: ignore[method-assign, assignment]


async def _on_startup(worker: Any, theirs: Any, ctx: Any) -> None:
    """By now the worker has connected."""
    offer_redis(lambda: worker.pool.connection_pool)
    with log_and_suppress("setting up the waking of held jobs"):
        vars(worker)[_WAKER] = waker = _Waker(worker.pool.connection_pool, worker.queue_name)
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
            job = supervise(function.coroutine, functools.partial(_ArqRun, worker, function))
            supervised.coroutine = functools.partial(_timed, job)

    def __missing__(self, name: str) -> Function:
        if not (self._worker.ctx[_KEY] and self._worker.retry_jobs):
            raise KeyError(name)
        put_back: Any = functools.partial(_put_back, self._worker, name)
        return Function(name, put_back, None, None, None, sys.maxsize)


def _timed(job: Any, ctx: Any, /, *args: Any, **kwargs: Any) -> Any:
    """arq calls this just before it starts the job's clock. The coroutine starts later."""
    ctx[_STARTED] = time.monotonic()
    return job(ctx, *args, **kwargs)


def _quieten_kill(record: Any) -> bool:
    if record.exc_info and record.args[1:] and record.args[1] in _killed:
        _killed.remove(record.args[1])
        mark_as_echo(record)
    return True


def _unmonitored(coroutine: Any) -> Any:
    """Sentry's cron monitor does not say what it wraps."""
    if getattr(coroutine, "__name__", "") == "_sentry_cron_coroutine":
        return inspect.getclosurevars(coroutine).nonlocals["coroutine"]
    return coroutine


class _ArqRun(Run):
    def __init__(self, worker: Any, function: Any, ctx: Any, /, *args: Any, **kwargs: Any) -> None:
        super().__init__(function.coroutine, function.name, ctx["job_id"], args, kwargs)
        self._worker, self._ctx, self._attempt = worker, ctx, ctx["job_try"]
        self.defaults, self.can_wake = ctx[_DEFAULTS], _WAKER in vars(worker)
        budget = _budget(worker, function)
        self._budget, self._is_last, self._declared = budget, ctx["job_try"] >= budget, function

    @property
    def function(self) -> object:
        return _unmonitored(super().function)

    async def count(self) -> int:
        if self._is_last:
            self._attempt += int(await self._worker.pool.get(_key("extra", self._ctx)) or 0)
        return int(self._attempt)

    async def retry(self, error: BaseException, wait: float, queue: str | None) -> Any:
        return await self._again(wait, queue, spends=True)

    async def postpone(self, error: BaseException, wait: float) -> Any:
        return await self._again(wait, None, spends=False)

    @property
    def can_postpone(self) -> bool:
        return bool(self._worker.retry_jobs)

    async def _again(self, wait: float, queue: str | None, spends: bool) -> Retry | None:
        life = await _life_left(self._worker, self._ctx)
        if life is not None and not spends:  # its expiry is reported as it comes due
            wait = min(wait, life + 0.1)
        elif not self._worker.retry_jobs or (life is not None and life <= wait):
            return None

        def count_on(pipeline: Any) -> None:
            if self._is_last or not spends:
                pipeline.decr(f"{retry_key_prefix}{self.id}")
            if self._is_last:  # arq's counter is held at its limit, and we count on in ours
                pipeline.incrby(_key("extra", self._ctx), int(spends))
                pipeline.expire(_key("extra", self._ctx), int(wait) + _DAY)
            self._note_the_wait(pipeline, life or wait + _DAY)

        signal = await _later(self._worker, self._ctx, wait, queue, life is None, count_on)
        if self.held_for is None:
            return signal
        # Not by the signal, on which arq would set the score after a waker had lowered it.
        score = int((time.time() + wait) * 1000)
        await self._worker.pool.zadd(self._worker.queue_name, {self.id: score}, xx=True)
        vars(self._worker)[_WAKER].add(self.held_for, self.id, score)
        return Retry()

    def _note_the_wait(self, redis: Any, life: float) -> Any:
        """What arq will not know any more, if the job expires while it waits."""
        return redis.set(_waiting_key(self.id), f"{self._attempt} {self.name}", ex=int(life) + _DAY)

    def has_retries(self, error: BaseException) -> bool:
        return bool(self._budget > 1)

    async def will_rerun(self, error: BaseException) -> bool:
        if self.ran_out(error) and self._is_last:  # arq will end it as it does one that was killed
            await self._worker.pool.set(_ran_out_key(self.id), 1, ex=_DAY + _deferral(error))
        is_signal = self.ran_out(error) or self.why_killed(error) == _STOPPED
        return is_signal and self._worker.retry_jobs and not self._is_last

    def why_killed(self, error: BaseException) -> str | None:
        """arq cancels a job when it times out, when the worker stops, and when a user aborts it."""
        if not isinstance(error, asyncio.CancelledError) or self.id in self._worker.aborting_tasks:
            return None
        function = self._declared
        timeout = self._worker.job_timeout_s if function.timeout_s is None else function.timeout_s
        is_late = timeout is not None and time.monotonic() - self._ctx[_STARTED] >= timeout - 0.01
        return "it ran past its time limit" if is_late else _STOPPED

    def ran_out(self, error: BaseException) -> bool:
        return isinstance(error, (Retry, RetryJob))

    async def leave(self, error: BaseException, ask: bool) -> Any:
        if why := self.why_killed(error):
            if why == _STOPPED and self._worker.retry_jobs:
                await self._note_the_wait(self._worker.pool, _DAY)
                return error  # on its last try too: the worker that ends it reports it
            is_cron = hasattr(self._declared, "next_run")
            _killed.append(self.name if is_cron else f"{self.id}:{self.name}")
        if self._is_last or not ask:
            return None
        return await self.retry(error, _BACKOFF.after(self._attempt, error), None)


def _deferral(retry: BaseException) -> int:
    return int((getattr(retry, "defer_score", None) or 0) / 1000)


async def _later(
    worker: Any, ctx: Any, wait: float, queue: str | None, prolong: bool, also: Any
) -> Retry:
    """The signal that runs the job later. `also` adds to the transaction that prepares for it."""
    job_id, moves = ctx["job_id"], queue not in (None, worker.queue_name)
    async with worker.pool.pipeline(transaction=True) as pipeline:
        also(pipeline)
        pipeline.expire(retry_key_prefix + job_id, int(wait) + _DAY)
        if prolong:
            pipeline.pexpire(job_key_prefix + job_id, int(wait * 1000) + _extra_ms(worker))
        if moves:
            pipeline.zrem(worker.queue_name, job_id)
            pipeline.zadd(queue, {job_id: int((time.time() + wait) * 1000)})
        await pipeline.execute()
    return Retry(defer=None if moves else wait)  # a deferral would put it back in this queue


async def _finish_failed_job(worker: Any, job_id: str, result: bytes | None) -> None:
    """arq calls this for a job that it ends without running."""
    with log_and_suppress("looking for an expired retry"):
        waiting = await worker.pool.get(_waiting_key(job_id))
        if waiting and not await worker.pool.exists(job_key_prefix + job_id):
            attempts, _, name = waiting.decode().partition(" ")
            function = _unmonitored(getattr(worker.functions.declared.get(name), "coroutine", None))
            # Its arguments have expired too, so only an upstream with a fixed name is found.
            report_expired(name, int(attempts), job_id, function)
    with log_and_suppress("looking for a killed job"):
        await _report_if_killed(worker, job_id)
    await type(worker).finish_failed_job(worker, job_id, result)


async def _report_if_killed(worker: Any, job_id: str) -> None:
    """A job that is past its last try, and never asked for another, did not live to end it."""
    keys = job_key_prefix + job_id, retry_key_prefix + job_id, _ran_out_key(job_id)
    stored, tries, ran_out = await worker.pool.mget(keys)
    if ran_out:
        await worker.pool.delete(_ran_out_key(job_id))
    elif stored:
        with suppress(SerializationError, KeyError):  # arq has logged these
            name = deserialize_job(stored, deserializer=worker.job_deserializer).function
            function, runs = worker.functions.declared[name], int(tries) - 1
            has_rules = worker.ctx[_DEFAULTS].cover(_unmonitored(function.coroutine))
            if has_rules and runs >= _budget(worker, function):
                report_killed(name, job_id, runs, "its worker ended during its last try")


def _budget(worker: Any, function: Any) -> int:
    return int(worker.max_tries if function.max_tries is None else function.max_tries)


async def _put_back(worker: Any, name: str, ctx: Any, /, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    unknown, life = ctx[_KEY], await _life_left(worker, ctx)
    since = unknown.since(await worker.pool.get(_key("unknown_since", ctx)))
    error: Exception = JobExecutionFailed(f"function {name!r} not found")

    def spend_no_try(pipeline: Any) -> None:
        pipeline.set(_key("unknown_since", ctx), since, ex=_DAY)
        pipeline.decr(retry_key_prefix + ctx["job_id"])

    async def send(wait: float) -> None:
        nonlocal error
        error = await _later(worker, ctx, wait, None, life is None, spend_no_try)

    await unknown.put_back_async(name, since, error, send, expires_in=life, id=ctx["job_id"])
    raise error


def _key(what: str, ctx: Any) -> str:
    # With the time, because a job's id may be chosen, and used again.
    return f"{_KEY}:{what}:{ctx['job_id']}:{ctx['enqueue_time'].timestamp()}"


def _waiting_key(job_id: str | None) -> str:
    # Without the time, which is gone once the job has expired.
    return f"{_KEY}:waiting:{job_id}"


def _ran_out_key(job_id: str | None) -> str:
    return f"{_KEY}:ran_out:{job_id}"


async def _life_left(worker: Any, ctx: Any) -> float | None:
    """Of a job that was given `_expires`. Any other lives for a day after it is due, and is
    prolonged with each wait."""
    millis = await worker.pool.pttl(job_key_prefix + ctx["job_id"])
    beyond_usual = (time.time() * 1000 + millis - ctx["score"] - _extra_ms(worker)) / 1000
    is_default = -5 < beyond_usual < _LONGEST_HOLD + 5  # it may have been woken early
    return None if millis == -1 or is_default else max(millis, 0) / 1000


def _extra_ms(worker: Any) -> int:
    return int(worker.pool.expires_extra_ms)
