"""Jobs on a real Huey worker meet an outage that outlasts their retries."""

import time
import uuid

import requests
from huey import MemoryHuey, signals

from frequent_failure import Upstream, transient
from frequent_failure.runners.huey import install

JOBS = 200


def charge(url):
    requests.get(url, timeout=5).raise_for_status()


def dead_jobs(upstream, ours):
    """The upstream is back once three seconds have passed and the queue is empty."""
    huey, ended, function = MemoryHuey(), [], charge
    huey.signal(signals.SIGNAL_COMPLETE)(lambda *_: ended.append("done"))
    huey.signal(signals.SIGNAL_ERROR)(lambda _, task, error: task.retries or ended.append("dead"))
    if ours:
        install(huey)
        function = transient(upstream=Upstream("payments", alert_after=0))(charge)
    job = huey.task(retries=2)(function)
    for _ in range(JOBS):
        job(f"{upstream.url}/{uuid.uuid4().hex[:6]}")
    upstream.is_down, back = True, time.time() + 3
    while len(ended) < JOBS:
        if task := huey.dequeue():
            huey.execute(task)
        else:
            upstream.is_down = time.time() < back
            time.sleep(0.05)
            huey.enqueue_scheduled()
    upstream.is_down = False
    return ended.count("dead")
