"""Real workers on a real Redis, with this library and without it, in turns."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from loopback import Sink, running, wait_for
from servers import RedisServer
from timing import show
from wire import Wire

WORKERS = {
    "arq": ("arq worker_app.settings", 1500),
    "celery": ("celery -A worker_app worker -c1 --without-mingle --without-gossip", 1500),
    "dramatiq": ("dramatiq worker_app -p1 -t1", 3000),
    "huey": ("huey.bin.huey_consumer worker_app.huey", 3000),
    "rq": ("rq.cli worker -c worker_app", 200),
    "taskiq": ("taskiq worker worker_app:broker --workers 1", 3000),
}


def pairs(runner, runs, jobs, rounds, **settings):
    """µs for each run, as (ours, stock), from each round."""
    with RedisServer() as redis, Sink() as sink, tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result")
        settings.update(RUNNER=runner, REDIS=redis.url, DSN=sink.dsn, RUNS=str(runs))
        settings["dramatiq_queue_prefetch"] = "500"  # or it spends its time asleep between polls
        here = Path(__file__).parent

        def measure(ours):
            environment = {**os.environ, **settings, "RESULT": str(result), "OURS": ours}
            environment["PYTHONPATH"] = str(here)
            options = {"env": environment, "cwd": here, "stderr": subprocess.DEVNULL}
            redis.client().flushall()
            result.write_text("")
            del sink.events[:]
            fill = [sys.executable, "-c", "import worker_app; worker_app.main()", str(jobs)]
            subprocess.run(fill, check=True, **options)
            command = [sys.executable, "-m", *WORKERS[runner][0].split()]
            with running(command, **options):
                wait_for(lambda: result.read_text().count("\n") == 2, runner, 300)
            first, last = map(float, result.read_text().split())
            return (last - first) / (runs - runs // 10) * 1e6

        for number in range(rounds):
            took = {ours: measure(ours) for ours in (("1", ""), ("", "1"))[number % 2]}
            yield took["1"], took[""]


def compare(work, results):
    results = list(results)
    # The best round of each: three busy processes share the cores, and noise only adds time.
    ours, stock = map(min, zip(*results, strict=True))
    show(work, ours, "stock", stock)
    ratios = sorted(stock / ours for ours, stock in results)
    print(f"{'':75}each round: {ratios[0]:.2f}x to {ratios[-1]:.2f}x")


def outage():
    with Wire() as wire:
        url = f"http://127.0.0.1:{wire.refusing()}/"
        for runner in ("dramatiq", "huey"):
            compare(f"CPU for a retried attempt, {runner}", pairs(runner, 500, 500, 3, OUTAGE=url))


def throughput():
    for runner, (_, runs) in WORKERS.items():
        compare(f"time for a successful job, {runner}", pairs(runner, runs, runs, 15))
