"""The simulated worker must say what a real one does. The real ones are in `test_contract.py`."""

import os

import celery
import dramatiq
import huey
import pytest
from dramatiq.brokers.redis import RedisBroker
from fleet import APPS, ROOT
from helpers import Flaky, Gone, outcomes, run_python, scripted
from loopback import free_port

from frequent_failure import discard_on, not_sent, retry_on, transient
from frequent_failure.runners import celery as on_celery
from frequent_failure.runners import dramatiq as on_dramatiq
from frequent_failure.runners import huey as on_huey


def declare(runner, failures, function, retries=0):
    """The worker, and what sends the job. Nothing listens where the broker should be."""
    url = f"redis://127.0.0.1:{free_port()}"
    if runner == "celery":
        on_celery.install(app := celery.Celery(broker=url, backend=url, set_as_current=False))
        app.conf.task_always_eager = True  # as in many a test's settings
        options = {"autoretry_for": (Exception,), "max_retries": retries, "shared": False}
        return failures.worker(app), app.task(name="job", **options)(function).delay
    if runner == "dramatiq":
        on_dramatiq.install(broker := RedisBroker(url=url))
        actor = dramatiq.actor(function, broker=broker, max_retries=retries)
        return failures.worker(broker), actor.send
    if runner == "huey":
        on_huey.install(instance := huey.RedisHuey(url=url))
        return failures.worker(instance), instance.task(retries=retries)(function)
    worker = failures.worker(retries=retries)
    return worker, lambda *args: worker.enqueue(function, *args)


every_runner = pytest.mark.parametrize("runner", ["celery", "dramatiq", "huey", "function"])


@every_runner
def test_an_outage_of_an_hour_takes_a_moment(failures, runner):
    calls = []

    @retry_on(Flaky, upstream="payments")
    def charge(order):
        calls.append(worker.elapsed)
        if worker.elapsed < 3600:
            raise Flaky

    worker, send = declare(runner, failures, charge)
    for order in range(20):
        send(order)
    worker.run()
    assert ({job.state for job in worker.jobs}, len(worker.jobs)) == ({"done"}, 20)
    assert 100 < sum(job.calls for job in worker.jobs) == len(calls) < 250
    assert (outcomes(failures.events), 3600 < worker.elapsed < 4000) == (["upstream_down"], True)


@every_runner
def test_it_shows_a_runners_own_retries_charging_twice(failures, runner):
    worker, send = declare(runner, failures, retry_on(not_sent)(scripted(TimeoutError)), retries=3)
    send()
    worker.run()
    assert [(job.calls, job.state) for job in worker.jobs] == [(4, "dead")]
    assert outcomes(failures.events) == [None] * (4 if runner in ("dramatiq", "huey") else 1)


@every_runner
def test_it_keeps_each_wait_and_tells_each_end(failures, runner):
    work = discard_on(Gone)(retry_on(Flaky, wait=600, jitter=0)(scripted(Flaky, Gone)))
    worker, send = declare(runner, failures, work)
    send()
    worker.run(595)
    assert [(job.calls, job.state) for job in worker.jobs] == [(1, "waiting")]
    worker.run(10)
    assert [(job.calls, job.state) for job in worker.jobs] == [(2, "discarded")]


def test_celerys_own_retry_chain_and_expiry_work(failures):
    on_celery.install(app := celery.Celery(broker="amqp://127.0.0.1:1", set_as_current=False))
    worker, seen = failures.worker(app), []

    @app.task(bind=True, name="first", shared=False)
    def first(self):
        if self.request.retries < 2:
            raise self.retry(countdown=100)
        return "result"

    @app.task(name="last", shared=False)
    def last(*args):
        seen.append((*args, worker.elapsed // 10))

    (first.s() | last.s()).delay()
    last.apply_async(countdown=60, expires=30)
    worker.run()
    assert seen == [("result", 20)]


def test_a_coroutine_is_run_and_an_endless_job_is_named(failures):
    worker = failures.worker()
    job = worker.enqueue(retry_on(Flaky, attempts=None, wait=3600)(scripted(Flaky, is_async=True)))
    with pytest.raises(AssertionError, match="still waiting after a day"):
        worker.run()
    assert 20 < job.calls < 25


def test_a_task_is_not_taken_for_a_plain_function(failures):
    task = celery.Celery(set_as_current=False).task(name="job", shared=False)(transient(print))
    with pytest.raises(TypeError, match="pass its app"):
        failures.worker().enqueue(task)
    with pytest.raises(TypeError, match="is not a Celery app"):
        failures.worker(task)


THE_CONTRACT = """
import {runner}_app as app
from loopback import Upstream
from test_contract import rows_for

def test_each_row(failures, monkeypatch):
    rows = rows_for("{runner}")
    worker = failures.worker(app.{instance})
    with Upstream() as upstream:
        monkeypatch.setattr(app.jobs, "UPSTREAM", upstream.url)
        for key, row in rows.items():
            before = len(failures.events)
            app.send(row.job, key, row.script)
            worker.run()
            tags = [event["tags"]["frequent_failure.outcome"] for event in failures.events[before:]]
            assert (key, len(upstream.hits[key]), tags) == (key, row.runs, row.outcomes)
"""


@pytest.mark.parametrize(
    ("runner", "instance"), [("celery", "app"), ("dramatiq", "broker"), ("huey", "huey")]
)
def test_it_agrees_with_real_workers_on_each_row_of_the_contract(tmp_path, runner, instance):
    (test := tmp_path / "test_it.py").write_text(
        THE_CONTRACT.format(runner=runner, instance=instance)
    )
    nowhere = f"redis://127.0.0.1:{free_port()}"
    paths = APPS, APPS.parent, ROOT / "tests", ROOT / "examples"
    result = run_python(
        f"import pytest; exit(pytest.main(['-q', {str(test)!r}]))",
        **dict.fromkeys(("REDIS", "BROKER"), nowhere),
        **dict.fromkeys(("FLAGS", "DSN", "UPSTREAM"), ""),
        PYTHONPATH=os.pathsep.join(map(str, paths)),
    )
    assert result.returncode == 0, result.stdout[-5000:]
