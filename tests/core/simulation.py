"""A runner on a fake clock, around the real decorators, ledger and waker."""

import heapq
import itertools
from types import SimpleNamespace

import requests
from helpers import Flaky

from frequent_failure import Upstream, retry_on
from frequent_failure._upstreams.shared import circuits
from frequent_failure.runners import Run, Waker, supervise

START = 1e9


class Again(Exception):
    pass


class Runner(Waker):
    """It has a budget of three runs."""

    #: How long each run takes, in seconds.
    cost = 0.01
    can_wake = True
    #: How many take turns, each with its own memory. With 0, each run has a new one, as on RQ.
    processes = 1

    def __init__(self, schedule=None):
        super().__init__(schedule)
        self.now, self.queue, self.ids, self.ticked = START, [], itertools.count(), 0
        self.done, self.dead, self.taken, self.busy, self.waits = [], [], 0, 0, []
        self.ended, self.held, self.memories = {}, set(), {}

    def send(self, job, *args, delay=0, id=None):
        id = next(self.ids) if id is None else id
        heapq.heappush(self.queue, (self.now + delay, id, 1, job, args))

    def wake(self, jobs):
        places = [n for n, (due, id, *_) in enumerate(self.queue) if str(id) in jobs]
        for place in places:
            self.queue[place] = (self.now, *self.queue[place][1:])
        heapq.heapify(self.queue)
        return len(places)

    def work(self, seconds):
        end = self.now + seconds
        while self.queue and self.now < end:
            if self.now >= self.ticked + self.interval:
                self.ticked = self.now
                self.tick()
            if self.queue[0][0] > self.now:
                self.now = min(self.queue[0][0], self.ticked + self.interval, end)
                continue
            self.now, self.busy = self.now + self.cost, self.busy + self.cost
            self.taken += 1
            if self.processes != 1:
                self._change_process()
            self._run(*heapq.heappop(self.queue)[1:])
        self.now = max(self.now, end)

    def _change_process(self):
        if self.processes:
            self.memories[(self.taken - 1) % self.processes] = dict(circuits)
        circuits.clear()
        circuits.update(self.memories.get(self.taken % (self.processes or 1), {}))

    def _run(self, number, run, job, args):
        def again(wait, run):
            heapq.heappush(self.queue, (self.now + wait, number, run, job, args))
            return Again()

        runner = self

        class Message(Run):
            can_wake = runner.can_wake

            def count(self):
                return run

            def leave(self, error, ask):
                return again(1, run + 1) if run < 3 else None

            def retry(self, error, wait, queue):
                return again(wait, run + 1)

            def postpone(self, error, wait):
                runner.waits.append(wait)
                runner.held.add(number)
                if self.held_for:
                    runner.add(self.held_for, self.id, runner.now + wait)
                return again(wait, run)

        try:
            supervise(job, lambda *_: Message(job, "job", str(number), args, {}))(*args)
            self.done.append(number)
        except Again:
            return
        except Exception:
            self.dead.append(number)
        self.ended[number] = self.now - START


class Service:
    def __init__(self, fails=lambda *args: True):
        self.fails, self.calls = fails, 0

    def __call__(self, *args):
        self.calls += 1
        if self.fails(*args):
            raise Flaky


def answer(status, retry_after=0, host="127.0.0.1"):
    response = requests.Response()
    response.status_code, response.url = status, f"http://{host}/"
    response.headers = {"retry-after": str(retry_after)} if retry_after else {}
    return requests.HTTPError(response=response)


def meet(runner, shape, seconds=600, **options):
    """Run the shape's jobs under the rule that the benchmark uses."""

    def job(job):
        if (found := shape.call(runner.now - START, job)).status >= 400:
            raise answer(*found, job.host)

    def second(each):
        job(each)

    upstream = Upstream("payments", **{"alert_after": 20, **options})
    rule = retry_on(attempts=4, wait=3, report_after=None, upstream=upstream)
    functions = {"job": rule(job), "second": rule(second)}
    for each in shape.jobs:
        runner.send(functions[each.function], each, delay=each.at)
    runner.work(seconds)
    return SimpleNamespace(
        dead=[shape.jobs[number] for number in runner.dead],
        held=[shape.jobs[number] for number in runner.held],
        left=len(runner.queue),
        took=max(runner.ended.values(), default=0),
    )
