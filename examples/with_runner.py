"""Runs one of the apps in `runners/` on a real worker: `python examples/with_runner.py celery`.

It needs that runner, and `redis-server` on PATH. One job heals and one never does.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from loopback import Sink, Upstream, free_port, is_listening, running, wait_for

WORKERS = {
    "arq": "arq arq_jobs.WorkerSettings",
    "celery": "celery -A celery_jobs worker -c1 --without-mingle",
    "dramatiq": "dramatiq dramatiq_jobs -p1",
    "huey": "huey.bin.huey_consumer huey_jobs.huey",
    "rq": "rq.cli worker -c rq_jobs",
    "taskiq": "taskiq worker taskiq_jobs:broker --workers 1",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("runner", choices=WORKERS)
runner, port = parser.parse_args().runner, free_port()
redis = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]

with Upstream() as upstream, Sink() as sink, running(redis):
    wait_for(lambda: is_listening(port), "Redis")
    os.environ.update(REDIS_URL=f"redis://127.0.0.1:{port}", SENTRY_DSN=sink.dsn)
    os.chdir(Path(__file__).with_name("runners"))
    for job in ("heals?script=503,drop,200", "dies?script=503"):
        enqueue = f"import {runner}_jobs as jobs; jobs.enqueue('{upstream.url}/{job}')"
        subprocess.run([sys.executable, "-c", enqueue], check=True)
    with running([sys.executable, "-m", *WORKERS[runner].split()]):
        wait_for(lambda: sink.events and len(upstream.hits["heals"]) == 3, "the jobs")

for job in ("heals", "dies"):
    events = [e for e in sink.events if f"/{job}?" in e["exception"]["values"][-1]["value"]]
    print(f"{job}: {len(upstream.hits[job])} runs, {len(events)} in Sentry")
