"""The simulated worker that users get, with what the policy's tests vary and measure."""

import itertools
from types import SimpleNamespace

import requests
from helpers import Flaky

from frequent_failure import Upstream, retry_on
from frequent_failure._upstreams.shared import circuits
from frequent_failure.testing import Worker
from frequent_failure.testing._functions import FunctionRun

START = 1e9


class Message(FunctionRun):
    def on_error(self, error):
        """A bug ends its job, and makes no event."""

    def postpone(self, error, wait):
        self._worker.waits.append(wait)
        self._worker.held.add(int(self.id))
        return super().postpone(error, wait)


class Runner(Worker):
    """It has a budget of three runs."""

    #: How many take turns, each with its own memory. With 0, each run has a new one, as on RQ.
    processes = 1
    work = Worker.run

    def __init__(self, schedule=None):
        super().__init__(retries=2, retry_delay=1, schedule=schedule)
        self.now, self.ids = START, itertools.count()
        self.done, self.dead, self.taken, self.busy, self.waits = [], [], 0, 0, []
        self.ended, self.held, self.memories = {}, set(), {}

    def send(self, job, *args, delay=0, id=None):
        message = Message(self, job, str(next(self.ids) if id is None else id), args, {})
        message.name = "job"
        message.send(delay)

    def deliver(self, delivery):
        self.taken, self.busy = self.taken + 1, self.busy + self.cost
        if self.processes != 1:
            self._change_process()
        super().deliver(delivery)
        if (job := delivery.job).state != "waiting":
            (self.dead if job.state == "dead" else self.done).append(int(job.id))
            self.ended[int(job.id)] = self.now - START

    def _change_process(self):
        if self.processes:
            self.memories[(self.taken - 1) % self.processes] = dict(circuits)
        circuits.clear()
        circuits.update(self.memories.get(self.taken % (self.processes or 1), {}))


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
