"""What held jobs cost a worker, and how soon they are done once the upstream is back."""

import os
import time

from fleet import RUNNERS, Fleet
from timing import cpu_of

IDLE, SECONDS = 5, 30
CASES = [(runner, "redis") for runner in RUNNERS]
CASES += [(runner, "rabbitmq") for runner in ("celery", "dramatiq", "taskiq")]


def start_worker(fleet):
    worker = fleet.worker(FREQUENT_FAILURE_LEDGER=fleet.redis.url)
    fleet.send("plain", "ready")
    fleet.until(lambda: fleet.runs("ready"))
    return worker


def when_done(fleet, keys):
    """The time of the first job's call, and of the last's."""
    fleet.until(lambda: time.sleep(0.5) or all(map(fleet.runs, keys)), timeout=1200)
    assert {fleet.runs(key) for key in keys} == {1}
    times = [fleet.upstream.hits[key][0] for key in keys]
    return min(times), max(times)


def running_them(runner, broker, keys):
    """The seconds that the same jobs take as a plain backlog."""
    with Fleet(runner, broker) as fleet:
        for key in keys:
            fleet.send("depends", key)
        start_worker(fleet)
        first, last = when_done(fleet, keys)
        return last - first


def holding_them(runner, broker, keys):
    """Once all are held: the share of one process, idle and then, and the seconds to finish."""
    with Fleet(runner, broker) as fleet:
        worker = start_worker(fleet)
        time.sleep(1)
        idle = share_of(worker, IDLE)
        fleet.upstream.is_down = True
        for key in keys:
            fleet.send("depends", key)
        fleet.until(lambda: fleet.held() >= len(keys), timeout=900)
        time.sleep(len(keys) // 1000 * 1.5)  # for those that came due behind the burst
        share = share_of(worker, SECONDS)
        refused = fleet.upstream.refused
        fleet.until(lambda: fleet.upstream.refused > refused, 900)  # the worst time for a probe
        fleet.upstream.is_down, back = False, time.time()
        return idle, share, when_done(fleet, keys)[1] - back


def share_of(worker, seconds):
    start, before = time.time(), cpu_of(worker)
    time.sleep(seconds)
    return (cpu_of(worker) - before) / (time.time() - start)


def held():
    print("| | Held | CPU when idle | CPU while held | All done | Running them takes |")
    for jobs in map(int, os.environ.get("JOBS", "3000").split()):
        keys = [f"job{number}" for number in range(jobs)]
        for runner, broker in CASES:
            if _is_chosen("RUNNERS", runner) and _is_chosen("BROKERS", broker):
                idle, share, took = holding_them(runner, broker, keys)
                figures = f"{idle:.1%} | {share:.1%} | {took:.0f} s"
                plain = running_them(runner, broker, keys)
                print(
                    f"| {runner} on {broker} | {jobs:,} | {figures} | {plain:.0f} s |", flush=True
                )


def _is_chosen(variable, name):
    return name in os.environ.get(variable, name).split()
