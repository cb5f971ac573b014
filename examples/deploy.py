"""A rolling deploy: an old worker takes a job that only the new release has. Needs Huey.

This file is both releases. `RELEASE` says which a process is.
"""

import os
import sys
import tempfile
from pathlib import Path

import requests
import sentry_sdk
from huey import SqliteHuey
from loopback import Sink, Upstream, running, wait_for

from frequent_failure import before_send
from frequent_failure.runners.huey import install

if __name__ != "__main__":
    sentry_sdk.init(before_send=before_send)
    huey = SqliteHuey(filename=os.environ["QUEUE"])
    install(huey)

    if os.environ["RELEASE"] == "new":

        @huey.task()
        def send_welcome(url):
            requests.get(url, timeout=5)


def worker(release):
    command = [sys.executable, "-m", "huey.bin.huey_consumer", "deploy.huey"]
    return running(command, env={**os.environ, "RELEASE": release}, cwd=Path(__file__).parent)


def main():
    with Upstream() as upstream, Sink() as sink, tempfile.TemporaryDirectory() as folder:
        os.environ.update(QUEUE=f"{folder}/queue.db", SENTRY_DSN=sink.dsn, RELEASE="new")
        import deploy as new_release

        new_release.send_welcome(f"{upstream.url}/welcome")
        with worker("old"):
            wait_for(new_release.huey.scheduled_count, "the old worker")
        print(f"old worker: {len(upstream.hits['welcome'])} runs, and the job is put back")
        with worker("new"):
            wait_for(lambda: upstream.hits["welcome"], "the new worker")
        print(f"new worker: {len(upstream.hits['welcome'])} run, {len(sink.events)} in Sentry")


if __name__ == "__main__":
    main()
