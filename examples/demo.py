"""The same jobs under three Sentry set-ups and in a preview, and then an outage.

The jobs make real requests to a flaky server on this machine, and the real SDK sends to a local
sink, where its events are counted. With `--dsn`, this library's events go to that server instead.
"""

import argparse
import logging
import tempfile
import uuid
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path

import outage
import requests
import sentry_sdk
from loopback import Sink, Upstream
from sentry_sdk.integrations.huey import HueyIntegration

import frequent_failure
from frequent_failure import attempt, before_send, transient
from frequent_failure._cli import main as command_line

JOBS, BUDGET, FLOOD = 5, 4, 100


def fetch_picture(url):
    response = requests.get(url, timeout=5)
    response.raise_for_status()


def resize_picture(url):
    fetch_picture(url)
    return {}["width"]


def send_receipt(url):
    fetch_picture(url)


def work(job, url, budget, ours):
    """A small job runner. Like most, it hands every failed run to Sentry."""
    for number in range(1, budget + 1):
        try:
            with attempt(number, of=budget) if ours else nullcontext():
                return job(url)
        except KeyError:
            return sentry_sdk.capture_exception()  # a bug is not worth a retry
        except Exception:
            sentry_sdk.capture_exception()


CASES = [
    (f"{JOBS} jobs heal on run 3", fetch_picture, "503,drop,200", JOBS, BUDGET),
    (f"{JOBS} jobs never heal", fetch_picture, "503", JOBS, BUDGET),
    (f"{JOBS} jobs have a real bug", resize_picture, "200", JOBS, BUDGET),
    (f"{FLOOD} jobs die at once", send_receipt, "503", FLOOD, 1),
]
SET_UPS = {
    "stock Sentry": {},
    "ignore_errors": {"ignore_errors": [requests.RequestException]},
    "frequent-failure": {"before_send": before_send},
}


def start_sentry(set_up, dsn):
    sentry_sdk.init(
        dsn,
        integrations=[HueyIntegration()],
        auto_enabling_integrations=False,
        transport_queue_size=1000,
        project_root=str(Path(__file__).parent),
        **SET_UPS[set_up],
    )


def meet_an_outage(set_up, upstream, sink, dsn=None):
    """The number of dead jobs, and of events."""
    start_sentry(set_up, dsn or sink.dsn)
    before, dead = len(sink.events), outage.dead_jobs(upstream, set_up == "frequent-failure")
    sentry_sdk.flush(60)
    return dead, len(sink.events) - before


def run(set_up, upstream, sink, dsn=None):
    """The number of events for each case."""
    ours = set_up == "frequent-failure"
    start_sentry(set_up, dsn or sink.dsn)
    totals = [len(sink.events)]
    for _, function, script, jobs, budget in CASES:
        job = transient(function) if ours else function
        for _ in range(jobs):
            work(job, f"{upstream.url}/{uuid.uuid4().hex[:6]}?script={script}", budget, ours)
        sentry_sdk.flush(60)
        totals.append(len(sink.events))
    return [after - before for before, after in pairwise(totals)]


def preview(upstream, sink, ledger):
    """The first cases again, with nothing hidden yet."""
    frequent_failure.configure(ledger=ledger, preview=True)
    before = len(sink.events)
    run("frequent-failure", upstream, sink)
    frequent_failure.configure(preview=False)
    tags = [event.get("tags", {}).get("frequent_failure.preview") for event in sink.events[before:]]
    print(
        f"In a preview Sentry gets all {len(tags)}, and {tags.count('hidden')} are tagged hidden."
    )


def show(heading, titles, columns):
    print(f"{heading:28}" + "".join(f"{name:>18}" for name in SET_UPS))
    for title, *counts in zip(titles, *columns, strict=True):
        print(f"{title:28}" + "".join(f"{count:>18,}" for count in counts))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dsn")
    dsn = parser.parse_args().dsn
    logging.getLogger("frequent_failure").setLevel(logging.ERROR)
    logging.getLogger("huey").setLevel(logging.CRITICAL)
    with Upstream() as upstream, Sink() as sink, tempfile.TemporaryDirectory() as folder:
        ledger = f"sqlite:///{folder}/ledger.db"
        frequent_failure.configure(ledger=ledger)
        if dsn:
            run("frequent-failure", upstream, sink, dsn)
            meet_an_outage("frequent-failure", upstream, sink, dsn)
        else:
            columns = [run(set_up, upstream, sink) for set_up in SET_UPS]
            show("Sentry events", [title for title, *_ in CASES], columns)
            preview(upstream, sink, f"sqlite:///{folder}/preview.db")
            frequent_failure.configure(ledger=ledger)
            columns = [meet_an_outage(set_up, upstream, sink) for set_up in SET_UPS]
            print()
            show(f"{outage.JOBS} jobs meet an outage", ["Dead jobs", "Sentry events"], columns)
        print("\n$ frequent-failure report")
        command_line(["report", "--ledger", ledger])


if __name__ == "__main__":
    main()
