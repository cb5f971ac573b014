"""Wakes held tasks, which wait in the worker's timer as any countdown does."""

from collections.abc import Mapping
from typing import Any

from .. import Waker
from ._later import HELD_FOR
from ._patches import take_from_timer


class TimerWaker(Waker):
    def __init__(self, consumer: Any) -> None:
        super().__init__()
        self._consumer, self._started = consumer, 0

    def wake(self, jobs: Mapping[str, float]) -> int:
        def is_wanted(request: Any) -> bool:
            return request.id in jobs and HELD_FOR in request.request_dict

        taken = list(take_from_timer(self._consumer.timer, is_wanted))
        for _, start in taken:
            start()
        return len(taken)

    def room(self) -> int:
        """About a second of work for the pool. Other tasks queue behind those that are woken."""
        from celery.worker import state

        before, self._started = self._started, state.all_total_count[0]
        usual = max(self._consumer.initial_prefetch_count, self._consumer.pool.limit or 1)
        return int(2 * (usual + self._started - before) - len(state.reserved_requests))
