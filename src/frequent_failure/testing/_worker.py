"""A worker with no broker, on a simulated clock, around the real rules, ledger and waker."""

import heapq
import itertools
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple, Self
from unittest import mock

from .._base.records import Decision
from .._base.text import is_named
from .._classify.runners import runner_that_made
from .._ledger.fallback import LedgerWithFallback
from .._ledger.sqlite import SqliteLedger
from .._settings import settings
from .._upstreams.waking import Waker
from ._functions import FunctionRun

_DAY = 86400
_SIMULATED = ("celery", "dramatiq", "huey")


@dataclass
class SimulatedJob:
    name: str
    id: str
    #: How often its function has been called. A job that is held is not called.
    calls: int = 0
    state: Literal["waiting", "done", "dead", "discarded"] = "waiting"


class Delivery(NamedTuple):
    due: float
    #: Of those that are due together, the job that was sent first goes first.
    place: int
    serial: int
    job: SimulatedJob
    #: Runs the job, and returns whether it ended well, or `None` if the runner dropped it unrun.
    run: Callable[[], bool | None]


class Worker(Waker):
    """It takes one job at a time. `failures.worker()` makes one."""

    #: How long each run takes, in seconds.
    cost = 0.01
    can_wake = True

    def __init__(self, retries: int, retry_delay: float, schedule: str | None = None) -> None:
        super().__init__(schedule)
        self.retries, self.retry_delay = retries, retry_delay
        self.now = self._started = time.time()
        self.queue: list[Delivery] = []
        self._ticked, self._serials = 0.0, itertools.count()
        self._jobs: dict[str, tuple[int, SimulatedJob]] = {}

    @property
    def jobs(self) -> list[SimulatedJob]:
        """In the order in which they were sent."""
        return [job for _, job in self._jobs.values()]

    @property
    def elapsed(self) -> float:
        """The simulated seconds so far."""
        return self.now - self._started

    def enqueue(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> SimulatedJob:
        """Send a plain function or coroutine function, as RQ and arq have them."""
        if runner := runner_that_made(function):
            how = "pass its app to failures.worker(), and send it as usual"
            how = how if runner in _SIMULATED else "enqueue the function inside it"
            raise TypeError(f"this is a {runner} task, with retries of its own: {how}")
        return FunctionRun(self, function, str(len(self._jobs)), args, kwargs).send()

    def run(self, seconds: float | None = None) -> None:
        """Work for that long, or else until no job is left."""
        end = self.now + (_DAY if seconds is None else seconds)
        while self.queue and self.now < end:
            if self.now >= self._ticked + self.interval:
                self._ticked = self.now
                self.tick()
            if (due := self.queue[0].due) > self.now:
                self.now = min(due, self._ticked + self.interval, end)
            else:
                self.now += self.cost
                self.deliver(heapq.heappop(self.queue))
        if seconds is not None:
            self.now = max(self.now, end)
        elif self.queue:
            name = self.queue[0].job.name
            raise AssertionError(f"{name} is still waiting after a day: say how long to run for")

    def register(self, name: str, id: str) -> tuple[int, SimulatedJob]:
        return self._jobs.setdefault(id, (len(self._jobs), SimulatedJob(name, id)))

    def schedule(
        self,
        name: str,
        id: str,
        wait: float,
        run: Callable[[], bool | None],
        held_for: str | None = None,
    ) -> SimulatedJob:
        """What a broker does with a message."""
        place, job = self.register(name, id)
        job.state, due = "waiting", self.now + max(wait, 0)
        heapq.heappush(self.queue, Delivery(due, place, next(self._serials), job, run))
        if held_for:
            self.add(held_for, id, due)
        return job

    def wake(self, jobs: Mapping[str, float]) -> int:
        places = [place for place, each in enumerate(self.queue) if each.job.id in jobs]
        for place in places:
            self.queue[place] = self.queue[place]._replace(due=self.now)
        heapq.heapify(self.queue)
        return len(places)

    def deliver(self, delivery: Delivery) -> None:
        job, listener, decisions = delivery.job, settings.on_failure, list[Decision]()

        def listen(decision: Decision) -> None:
            if decision.job_id == job.id:
                decisions.append(decision)
            if listener is not None:
                listener(decision)

        job.state, settings.on_failure = "done", listen
        try:
            ended_well = delivery.run()
        finally:
            settings.on_failure = listener
        was_skipped = ended_well is None or any(each.cause in _NOT_CALLED for each in decisions)
        job.calls += not was_skipped
        if job.state == "done":  # or else it has been sent again
            is_discarded = any(d.outcome == "discarded" and d.job == job.name for d in decisions)
            job.state = "discarded" if is_discarded else "done" if ended_well else "dead"

    @contextmanager
    def running(self, app: object) -> Iterator[Self]:
        runner = runner_that_made(app)
        if app is not None and (
            runner not in _SIMULATED or not is_named(app, "Celery", "Broker", "Huey")
        ):
            raise TypeError(
                f"{app!r} is not a Celery app, a Dramatiq broker or a Huey instance: "
                "leave it out, and give worker.enqueue the job's function"
            )
        with ExitStack() as stack:
            # A module that is first imported now may keep this function for good.
            clocks: list[Callable[[], float]] = [time.time, lambda: self.now]
            stack.callback(clocks.pop)
            stack.enter_context(mock.patch("time.time", lambda: clocks[-1]()))
            # Jobs are woken only where there is a ledger.
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            ledger = stack.enter_context(closing(SqliteLedger(f"/{folder}/ledger.db")))
            ledger.upstream("", math.inf)  # which makes its file
            stack.enter_context(mock.patch.object(settings, "ledger", LedgerWithFallback(ledger)))
            if runner:
                stack.enter_context(resolve_name(f"{__package__}._{runner}:diverted")(app, self))
            yield self


_NOT_CALLED = {"frequent_failure.UpstreamDownError", "frequent_failure.JobExpiredError"}
