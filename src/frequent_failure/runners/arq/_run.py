"""One run of an arq job."""

import asyncio
import time
from collections import deque
from typing import Any

from arq.constants import retry_key_prefix
from arq.worker import Retry, RetryJob

from .. import Backoff, Run, mark_as_echo
from ._later import DAY, key_for, later, life_left, ran_out_key, waiting_key

#: What we keep in a job's context, and on its worker.
DEFAULTS = "frequent_failure_defaults"
STARTED = "frequent_failure_started"
WAKER = "frequent_failure_waker"
_STOPPED = "its worker was stopped"
_BACKOFF = Backoff(lambda attempt: 2.0 ** min(attempt - 1, 20), jitter=0.15, max_wait=1800)
# As arq names them in its log line, which follows our report.
_killed: deque[str] = deque(maxlen=100)


class ArqRun(Run):
    def __init__(self, worker: Any, function: Any, ctx: Any, /, *args: Any, **kwargs: Any) -> None:
        super().__init__(function.coroutine, function.name, ctx["job_id"], args, kwargs)
        self._worker, self._ctx, self._attempt = worker, ctx, ctx["job_try"]
        self.defaults, self.can_wake = ctx[DEFAULTS], WAKER in vars(worker)
        budget = budget_of(worker, function)
        self._budget, self._is_last, self._declared = budget, ctx["job_try"] >= budget, function

    async def count(self) -> int:
        if self._is_last:
            self._attempt += int(await self._worker.pool.get(key_for("extra", self._ctx)) or 0)
        return int(self._attempt)

    async def retry(self, error: BaseException, wait: float, queue: str | None) -> Any:
        return await self._again(wait, queue, spends=True)

    async def postpone(self, error: BaseException, wait: float) -> Any:
        return await self._again(wait, None, spends=False)

    @property
    def can_postpone(self) -> bool:
        return bool(self._worker.retry_jobs)

    async def _again(self, wait: float, queue: str | None, spends: bool) -> Retry | None:
        life = await life_left(self._worker, self._ctx)
        if life is not None and not spends:  # its expiry is reported as it comes due
            wait = min(wait, life + 0.1)
        elif not self._worker.retry_jobs or (life is not None and life <= wait):
            return None

        def count_on(pipeline: Any) -> None:
            if self._is_last or not spends:
                pipeline.decr(f"{retry_key_prefix}{self.id}")
            if self._is_last:  # arq's counter is held at its limit, and we count on in ours
                pipeline.incrby(key_for("extra", self._ctx), int(spends))
                pipeline.expire(key_for("extra", self._ctx), int(wait) + DAY)
            self._note_the_wait(pipeline, life or wait + DAY)

        signal = await later(self._worker, self._ctx, wait, queue, life is None, count_on)
        if self.held_for is None:
            return signal
        # Not by the signal, on which arq would set the score after a waker had lowered it.
        score = int((time.time() + wait) * 1000)
        await self._worker.pool.zadd(self._worker.queue_name, {self.id: score}, xx=True)
        vars(self._worker)[WAKER].add(self.held_for, self.id, score)
        return Retry()

    def _note_the_wait(self, redis: Any, life: float) -> Any:
        """What arq will not know any more, if the job expires while it waits."""
        return redis.set(waiting_key(self.id), f"{self._attempt} {self.name}", ex=int(life) + DAY)

    def has_retries(self, error: BaseException) -> bool:
        return bool(self._budget > 1)

    async def will_rerun(self, error: BaseException) -> bool:
        if self.ran_out(error) and self._is_last:  # arq will end it as it does one that was killed
            await self._worker.pool.set(ran_out_key(self.id), 1, ex=DAY + _deferral(error))
        is_signal = self.ran_out(error) or self.why_killed(error) == _STOPPED
        return is_signal and self._worker.retry_jobs and not self._is_last

    def why_killed(self, error: BaseException) -> str | None:
        """arq cancels a job when it times out, when the worker stops, and when a user aborts it."""
        if not isinstance(error, asyncio.CancelledError) or self.id in self._worker.aborting_tasks:
            return None
        function = self._declared
        timeout = self._worker.job_timeout_s if function.timeout_s is None else function.timeout_s
        is_late = timeout is not None and time.monotonic() - self._ctx[STARTED] >= timeout - 0.01
        return "it ran past its time limit" if is_late else _STOPPED

    def ran_out(self, error: BaseException) -> bool:
        return isinstance(error, (Retry, RetryJob))

    async def leave(self, error: BaseException, ask: bool) -> Any:
        if why := self.why_killed(error):
            if why == _STOPPED and self._worker.retry_jobs:
                await self._note_the_wait(self._worker.pool, DAY)
                return error  # on its last try too: the worker that ends it reports it
            is_cron = hasattr(self._declared, "next_run")
            _killed.append(self.name if is_cron else f"{self.id}:{self.name}")
        if self._is_last or not ask:
            return None
        return await self.retry(error, _BACKOFF.after(self._attempt, error), None)


def _deferral(retry: BaseException) -> int:
    return int((getattr(retry, "defer_score", None) or 0) / 1000)


def budget_of(worker: Any, function: Any) -> int:
    return int(worker.max_tries if function.max_tries is None else function.max_tries)


def quieten_kill(record: Any) -> bool:
    if record.exc_info and record.args[1:] and record.args[1] in _killed:
        _killed.remove(record.args[1])
        mark_as_echo(record)
    return True
