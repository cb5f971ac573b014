"""Keeps RQ's scheduler alive, since no wait ends without it, and has it wake held jobs."""

import multiprocessing
from typing import Any

import rq.scheduler
from redis import RedisError
from tenacity import Retrying, retry_if_exception_type, wait_fixed

from ..._base.log import log_and_suppress
from .. import SortedSetWaker
from . import _patches
from ._run import RqRun


def prepare(worker: Any, burst: bool) -> bool:
    """Return whether the worker needs it. A burst runs it only once, and is often in a test, on a
    Redis that cannot run it at all."""
    keys = {queue.name: queue.scheduled_job_registry.key for queue in worker.queues}
    # Only a forked scheduler has our part in it.
    forks = hasattr(rq.scheduler, "ForkProcess") or multiprocessing.get_start_method() == "fork"
    RqRun.can_wake = forks and not burst
    if burst and not any(map(worker.connection.zcard, keys.values())):
        return False
    with log_and_suppress("setting up the waking of held jobs"):
        pool = worker.connection.connection_pool
        RqRun.wakers = {name: SortedSetWaker(pool, key) for name, key in keys.items()}
    while burst and _wake():
        pass
    return True


def _wake() -> int:
    return sum(waker.tick() for waker in RqRun.wakers.values())


def start(original: Any, worker: Any, burst: bool = False, *args: Any, **kwargs: Any) -> None:
    if not burst and multiprocessing.current_process().daemon:
        raise RuntimeError(
            "frequent_failure's install() runs RQ's scheduler, without which a delayed retry would "
            "be stranded, and a daemon process cannot start it: pass daemon=False"
        )
    _patches.look_for_a_free_lock_often()
    original(worker, burst, *args, **kwargs)
    if not burst and not worker.scheduler.acquired_locks:
        worker.scheduler.start()  # it stands by


def work(original: Any, scheduler: Any) -> None:
    """A scheduler ends on the first error from Redis, and is as slow to be replaced."""

    def wake_and_enqueue(enqueue: Any) -> None:
        _wake()
        enqueue()

    _patches.around_each_turn(scheduler, wake_and_enqueue)
    try:
        Retrying(
            retry=retry_if_exception_type(RedisError),
            stop=lambda state: scheduler._stop_requested,
            wait=wait_fixed(1),
            reraise=True,
        )(original, scheduler)
    except RedisError:
        if scheduler.acquired_locks:  # RQ 2 fails to release none, which a standby has
            raise
