"""What it costs each runner's worker to put jobs back while their upstream is down."""

import os
import time

from fleet import RUNNERS, Fleet
from timing import cpu_of

IDLE, SECONDS = 5, 30
CASES = [(runner, "redis") for runner in RUNNERS]
CASES += [(runner, "rabbitmq") for runner in ("celery", "dramatiq", "taskiq")]
HELD = "frequent_failure:v1:held:payments"


def measure(runner, broker, jobs):
    """Once all are held: the share of one process, above idle, and jobs put back each second."""
    with Fleet(runner, broker) as fleet:
        store, worker = fleet.redis.client(), fleet.worker(FREQUENT_FAILURE_LEDGER=fleet.redis.url)
        fleet.send("plain", "ready")
        fleet.until(lambda: fleet.runs("ready"))
        time.sleep(1)
        before = cpu_of(worker)
        time.sleep(IDLE)
        idle = (cpu_of(worker) - before) / IDLE
        fleet.upstream.is_down = True
        for number in range(jobs):
            fleet.send("depends", f"job{number}")
        fleet.until(lambda: store.zcard(HELD) >= jobs, timeout=900)
        time.sleep(jobs // 1000 * 1.5)  # for those that came due behind the burst
        waits = set(store.zrange(HELD, 0, -1, withscores=True))
        start, before = time.time(), cpu_of(worker)
        while time.time() < start + SECONDS:
            time.sleep(3)
            waits.update(store.zrange(HELD, 0, -1, withscores=True))
        took = time.time() - start
        return (cpu_of(worker) - before) / took - idle, (len(waits) - jobs) / took


def held():
    for jobs in map(int, os.environ.get("JOBS", "600 10000").split()):
        for runner, broker in CASES:
            if runner in os.environ.get("RUNNERS", runner).split():
                share, rate = measure(runner, broker, jobs)
                figures = f"{share:.0%} of a process, {rate:.0f} put back a second"
                print(f"{runner} on {broker}, {jobs:,} held: {figures}", flush=True)
