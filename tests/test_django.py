"""docs/django.md, on workers that Django's own management commands start."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from helpers import outcomes, run_python, tag
from loopback import running, wait_for

ROOT = Path(__file__).parents[1]
WORKERS = {"rq": "rqworker", "dramatiq": "rundramatiq -p1 -t1", "huey": "run_huey"}
SEND = {"rq": ".delay", "dramatiq": ".send", "huey": ""}
WARNING = "whose retries we cannot see"
# For each call: its job, the upstream's answers, and the runs that it takes.
CALLS = {
    "heals": ("fetch_picture", "503,503,200", 3),
    "dies": ("fetch_picture", "503", 3),
    "bug": ("fetch_picture", "404", 3),
    "policy_heals": ("notify", "503,200", 2),
    "policy_dies": ("notify", "503", 2),
    "discarded": ("notify", "410", 1),
}


class Project:
    """A copy of examples/django_runners, which a test may edit."""

    def __init__(self, runner, folder, redis_server, sink, upstream):
        self.runner, self.sink, self.upstream = runner, sink, upstream
        self.folder = shutil.copytree(ROOT / "examples/django_runners", folder / "project")
        self.log = self.folder / "worker.log"
        variables = {
            "DJANGO_SETTINGS_MODULE": f"with_{runner}.settings",
            "REDIS_URL": redis_server.url,
            "SENTRY_DSN": sink.dsn,
        }
        self.options = {"cwd": self.folder, "env": {**os.environ, **variables}}

    def module(self, name):
        return self.folder / f"with_{self.runner}/{name}.py"

    def append(self, name, code):
        self.module(name).write_text(f"{self.module(name).read_text()}\n{code}\n")

    def remove_install(self):
        self.module("apps").unlink()

    def work(self, *calls, events):
        """Make these calls on a worker. Return how many events each made, by their outcome."""
        code, runs = f"from with_{self.runner}.tasks import *", {}
        if self.runner == "dramatiq":
            code += "; from django.core import management; management.call_command('migrate')"
        for name in calls:
            job, script, runs[name] = CALLS[name]
            code += f"; {job}{SEND[self.runner]}('{self.upstream.url}/{name}?script={script}')"
        manage = [sys.executable, "manage.py"]
        worker = [*manage, *WORKERS[self.runner].split()]
        with self.log.open("w") as log, running(worker, stdout=log, stderr=log, **self.options):
            subprocess.run([*manage, "shell", "-c", code], check=True, **self.options)
            hits = self.upstream.hits
            wait_for(
                lambda: all(len(hits[name]) >= runs[name] for name in runs), self.log.read_text
            )
            wait_for(lambda: len(self.sink.events) >= events, self.log.read_text)
            time.sleep(0.5)  # for an event too many
        assert {name: len(hits[name]) for name in runs} == runs
        return Counter((call_of(event), tag(event, "outcome")) for event in self.sink.events)

    def admin_statuses(self):
        with closing(sqlite3.connect(self.folder / "db.sqlite3")) as database:
            rows = database.execute("select message_data, status from django_dramatiq_task")
            return {call_in(message.decode()): status for message, status in rows}


def call_in(text):
    return re.search(r"/(\w+)\?script", text)[1]


def call_of(event):
    return call_in(event["exception"]["values"][-1]["value"])


@pytest.fixture(autouse=True)
def leaner(lean):
    """Hides more of what `sentry_sdk.init` would import, since each test starts Django twice."""
    for name in (
        "aiohttp",
        "arq",
        "asyncpg",
        "celery",
        "httpx",
        "loguru",
        "sqlalchemy",
        "starlette",
    ):
        Path(os.environ["PYTHONPATH"], f"{name}.py").write_text("raise ImportError")


@pytest.fixture
def project(runner, tmp_path, redis_server, sink, upstream):
    return Project(runner, tmp_path, redis_server, sink, upstream)


# Sentry's own integrations report a bug on RQ's last run, and on every run elsewhere.
@pytest.mark.parametrize(("runner", "bugs"), [("rq", 1), ("dramatiq", 3), ("huey", 3)])
def test_only_dead_jobs_and_bugs_are_reported(project, runner, bugs):
    settings = project.module("settings")  # the runner's app may come after the project's
    settings.write_text(settings.read_text() + "INSTALLED_APPS.reverse()\n")
    assert project.work(*CALLS, events=2 + bugs) == {
        ("dies", "gave_up"): 1,
        ("policy_dies", "gave_up"): 1,
        ("bug", None): bugs,
    }
    assert WARNING not in project.log.read_text()
    if runner == "dramatiq":
        assert project.admin_statuses() == {
            **dict.fromkeys(["heals", "policy_heals"], "done"),
            **dict.fromkeys(["dies", "policy_dies", "bug"], "failed"),
            "discarded": "skipped",
        }


@pytest.mark.parametrize("runner", ["dramatiq", "huey"])
def test_a_worker_without_install_warns(project):
    project.remove_install()
    assert project.work("heals", events=2) == {("heals", "unhandled"): 2}
    assert project.log.read_text().count(WARNING) == 1


@pytest.mark.parametrize("runner", ["rq"])
def test_so_does_rqworker(project):
    project.remove_install()
    assert project.work("dies", events=1) == {("dies", "unhandled"): 1}
    assert WARNING in project.log.read_text()


@pytest.mark.parametrize("runner", ["rq"])
def test_install_in_tasks_py_is_too_late_for_rq(project):
    project.remove_install()
    project.append("tasks", "from frequent_failure.runners.rq import install; install()")
    assert project.work("dies", events=1) == {("dies", "unhandled"): 1}
    assert WARNING not in project.log.read_text()


@pytest.mark.parametrize("runner", ["dramatiq"])
def test_install_in_the_settings_gets_a_broker_that_is_then_replaced(project):
    project.remove_install()
    project.append("settings", "from frequent_failure.runners.dramatiq import install")
    project.append("settings", "import dramatiq; install(dramatiq.get_broker())")
    assert project.work("heals", events=2) == {("heals", "unhandled"): 2}
    assert WARNING not in project.log.read_text()


@pytest.mark.parametrize("runner", ["huey"])
def test_importing_djhuey_at_the_top_of_the_settings_loses_its_configuration(project):
    settings = project.module("settings")
    settings.write_text(f"import huey.contrib.djhuey\n{settings.read_text()}")
    code = "from huey.contrib.djhuey import HUEY; print(HUEY.name)"
    project.remove_install()  # so that nothing talks to the default Redis
    command = [sys.executable, "manage.py", "shell", "-v0", "-c", code]
    assert subprocess.check_output(command, text=True, **project.options) == "huey\n"


def test_djangos_own_tasks(sink, upstream):
    code = f"""
        import django, requests, sentry_sdk
        from django.conf import settings
        from sentry_sdk.integrations.logging import LoggingIntegration
        from frequent_failure import before_send, network, retry_on

        logged_errors = LoggingIntegration(event_level="ERROR")
        sentry_sdk.init(before_send=before_send, integrations=[logged_errors])
        settings.configure()
        django.setup()
        from django.tasks import task

        @task
        @retry_on(network, attempts=3, wait=0)
        def fetch(path):
            requests.get("{upstream.url}/" + path, timeout=5).raise_for_status()

        for path in "heals?script=503,503,200", "dies?script=503", "bug?script=404":
            fetch.enqueue(path)
    """
    assert run_python(code, SENTRY_DSN=sink.dsn).returncode == 0
    assert [len(upstream.hits[name]) for name in ("heals", "dies", "bug")] == [3, 3, 1]
    assert [call_of(event) for event in sink.events] == ["dies", "bug"]
    assert outcomes(sink.events) == ["gave_up", None]


def test_the_page_quotes_the_examples():
    page = (ROOT / "docs/django.md").read_text()
    quotes = re.findall(r"\]\((\.\./examples/[^)]+)\)[^[]*?```py\n(.*?)```", page, re.DOTALL)
    assert len(quotes) == page.count("```py\n") > 0
    for path, block in quotes:
        assert block in (ROOT / "docs" / path).read_text(), path
