import time
from types import SimpleNamespace

import dramatiq
import huey as hueys
import pytest
import taskiq
from celery.exceptions import Ignore, SoftTimeLimitExceeded
from helpers import (
    Flaky,
    captured,
    outcomes,
    scripted,
)
from huey.exceptions import TaskLockedException
from rq.timeouts import JobTimeoutException

from frequent_failure import configure, discard_on, retry_on, transient
from frequent_failure._settings import settings
from frequent_failure.runners import UnknownJobs
from frequent_failure.runners import celery as celery_adapter
from frequent_failure.runners import huey as huey_adapter


@pytest.mark.parametrize("signal", [Ignore, dramatiq.Retry])
def test_control_flow_passes_through_a_plain_call_and_cannot_be_listed(failures, signal):
    assert type(captured(discard_on(Exception)(scripted(signal)))) is signal
    with pytest.raises(TypeError, match="passes through"):
        transient(signal)


@pytest.mark.parametrize(
    "limit",
    [SoftTimeLimitExceeded, dramatiq.RateLimitExceeded, TaskLockedException, JobTimeoutException],
)
def test_a_limit_is_taken_only_by_a_rule_that_names_it(failures, limit):
    assert type(captured(discard_on(Exception)(scripted(limit)))) is limit
    assert retry_on(limit)(scripted(limit, "done"))() == "done"


def test_a_decorator_above_the_task_is_refused(app, broker, huey):
    declarers = (
        app.task(shared=False),
        dramatiq.actor(broker=broker),
        huey.task(),
        taskiq.InMemoryBroker().task,
    )
    for declare in declarers:
        for rule in (transient, retry_on(Flaky)):
            with pytest.raises(TypeError, match="move it below"):
                rule(declare(scripted(1)))
            broker.actors.clear()
            huey._registry._registry.clear()


def test_an_unknown_job_is_offered_less_and_less_often(failures):
    unknown, now = UnknownJobs(86400), time.time()
    waits, ages = [], (0, 60, 899, 900, 5000, 86400)
    were_put_back = [unknown.put_back("job", now - age, KeyError(), waits.append) for age in ages]
    assert waits == pytest.approx([5, 30, 180, 180, 180], rel=0.12)
    assert were_put_back == [True] * 5 + [False]
    assert outcomes(failures.events) == ["still_failing", "gave_up"]


def test_a_default_leaves_a_direct_call_as_it_was(app, failures):
    celery_adapter.install(app, default=retry_on(Flaky))
    error = captured(app.task(shared=False)(scripted(Flaky)))
    assert (type(error), outcomes(failures.events)) == (Flaky, [None])


@pytest.mark.parametrize(
    ("default", "fix"),
    [(Flaky, "a rule such as"), (transient(upstream="a"), "name it on the jobs")],
)
def test_a_default_that_cannot_work_is_refused(app, default, fix):
    with pytest.raises(TypeError, match=fix):
        celery_adapter.install(app, default=default)


def test_a_version_that_is_too_old_or_lacks_something_is_refused(app, monkeypatch):
    monkeypatch.delattr(app, "_tasks")
    with pytest.raises(RuntimeError, match=r"works with celery 5\.3 to .* which lacks _tasks"):
        celery_adapter.install(app)
    monkeypatch.setattr("importlib.metadata.version", lambda package: "2.4.5")
    with pytest.raises(RuntimeError, match=r"works with huey 2\.6 to 3\.6, and this is 2\.4\.5"):
        huey_adapter.install(hueys.MemoryHuey())


@pytest.mark.parametrize(("version", "warns"), [("3.6.9", False), ("3.12", False), ("4.0b1", True)])
def test_a_newer_major_version_is_used_with_a_warning(monkeypatch, caplog, version, warns):
    monkeypatch.setattr("importlib.metadata.version", lambda package: version)
    huey_adapter.install(hueys.MemoryHuey())
    assert (f"tested with huey up to 3.6, not {version}" in caplog.text) == warns


@pytest.mark.parametrize("limit", [SoftTimeLimitExceeded, JobTimeoutException])
@pytest.mark.parametrize("place", ["when", "wait", "upstream", "listener", "ledger"])
def test_a_time_limit_that_strikes_in_our_code_reaches_the_job(failures, monkeypatch, limit, place):
    strike = scripted(limit)
    if place == "listener":
        configure(on_failure=strike)
    elif place == "ledger":
        monkeypatch.setattr(settings.ledger, "shared", SimpleNamespace(add=strike))
    options = {place: strike} if place in ("when", "wait", "upstream") else {}
    with pytest.raises(limit):
        retry_on(Flaky, **options)(scripted(Flaky, "done"))()


def test_but_once_the_job_has_ended_it_costs_no_retry(app, failures):
    configure(on_failure=scripted(SoftTimeLimitExceeded))
    assert app.task(shared=False)(transient(Flaky)(scripted(Flaky, "done"))).apply().get() == "done"
