"""What Rollbar gets from real workers, with the filter in docs/other-trackers.md."""

import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from loopback import Sink, running, wait_for

ROOT = Path(__file__).parents[1]
WORKERS = {
    "celery": "celery -A rollbar_app worker -c1 --without-mingle",
    "dramatiq": "dramatiq rollbar_app -p1 -t1",
    "huey": "huey.bin.huey_consumer rollbar_app.huey",
    "rq": "rq.cli worker -c rollbar_app",
}
RQ_HANDLER = "--exception-handler rollbar.contrib.rq.exception_handler"
# For each call: its job, the upstream's answers, and the runs that it takes.
CALLS = {
    "heals": ("marked", "503,503,200", 3),
    "dies": ("marked", "503", 3),
    "bug": ("marked", "404", 3),
    "policy_heals": ("with_policy", "503,503,200", 3),
    "policy_dies": ("with_policy", "503", 3),
    "discarded": ("with_policy", "410", 1),
    "default_heals": ("under_default", "503,503,200", 3),
    "logged_heals": ("logs_its_error", "503,200", 2),
}
DEATHS = {"dies": 1, "policy_dies": 1}


class Rollbar(Sink):
    """Keeps the name of the call that each item is about."""

    def answer(self, request):
        item = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        self.events.append(re.search(r"/(\w+)\?script", json.dumps(item["data"]["body"]))[1])
        return 200, {}


@pytest.fixture
def check(lean, redis_server, upstream):
    def check(runner, hook, expected, calls=CALLS, **variables):
        with Rollbar() as rollbar:
            environment = {
                **os.environ,
                "PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], str(ROOT / "examples")]),
                "RUNNER": runner,
                "HOOK": hook,
                "REDIS_URL": redis_server.url,
                "ROLLBAR_TOKEN": "dummy",
                "ROLLBAR_ENDPOINT": f"http://127.0.0.1:{rollbar.server_port}/",
                **variables,
            }
            options = {"cwd": ROOT / "tests/runners/apps", "env": environment}
            send, runs = "from rollbar_app import SENDERS", {}
            for name in calls:
                job, script, runs[name] = CALLS[name]
                send += f"; SENDERS['{job}']('{upstream.url}/{name}?script={script}')"
            worker = f"{WORKERS[runner]} {RQ_HANDLER if hook == 'handler' else ''}"
            with running([sys.executable, "-m", *worker.split()], **options):
                subprocess.run([sys.executable, "-c", send], check=True, **options)
                wait_for(lambda: all(len(upstream.hits[name]) == runs[name] for name in runs))
                wait_for(lambda: len(rollbar.events) >= sum(expected.values()), rollbar.events)
                time.sleep(0.5)  # for an item too many
        assert Counter(rollbar.events) == expected

    return check


@pytest.mark.parametrize(
    ("runner", "hook", "others"),
    [
        ("rq", "handler", {"bug": 3, "default_heals": 2}),
        ("celery", "signal", {"bug": 1}),
        ("celery", "logging", {"bug": 1, "logged_heals": 1}),
        ("dramatiq", "logging", {"bug": 3, "default_heals": 2, "logged_heals": 1}),
        ("huey", "logging", {"bug": 3, "default_heals": 2, "logged_heals": 1}),
    ],
)
def test_rollbar_gets_deaths_and_bugs_but_no_retry_of_a_decorated_job(check, runner, hook, others):
    check(runner, hook, DEATHS | others)


def test_the_filter_cannot_see_into_rqs_log_lines(check):
    check("rq", "logging", {"heals": 2}, calls=["heals"])


def test_without_install_the_filter_hides_a_dead_job(check):
    check("rq", "handler", {"bug": 3}, calls=["dies", "bug"], WITHOUT_INSTALL="1")


def test_the_page_quotes_the_example():
    page = (ROOT / "docs/other-trackers.md").read_text()
    [block] = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    assert block in (ROOT / "examples/recipes/rollbar_filter.py").read_text()
