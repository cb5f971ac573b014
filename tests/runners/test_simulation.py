"""The simulated worker must say what a real one does. The real ones are in `test_contract.py`."""

import os
import time
from datetime import UTC, datetime, timedelta

import celery
import dramatiq
import huey
import pytest
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend
from fleet import APPS, ROOT
from helpers import Flaky, Gone, outcomes, run_python, scripted
from loopback import free_port

from frequent_failure import discard_on, not_sent, retry_on, transient
from frequent_failure.runners import celery as on_celery
from frequent_failure.runners import dramatiq as on_dramatiq
from frequent_failure.runners import huey as on_huey
from frequent_failure.testing import Worker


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


def test_so_do_its_revoke_and_dates_from_the_real_clock(failures):
    on_celery.install(app := celery.Celery(broker="amqp://127.0.0.1:1", set_as_current=False))
    worker, times = failures.worker(app), []

    @app.task(name="job", shared=False)
    def job():
        times.append(round(worker.elapsed / 60))

    worker.run(7200)
    job.apply_async(countdown=60).revoke()
    job.apply_async(expires=datetime.now(UTC) + timedelta(minutes=10))
    job.apply_async(eta=datetime.now(UTC) + timedelta(hours=1))
    worker.run()
    assert times == [120, 180]


@pytest.mark.parametrize("again", range(2))
def test_and_its_requeue_and_signals_with_nothing_left_for_the_next_test(failures, again):
    on_celery.install(app := celery.Celery(broker="amqp://127.0.0.1:1", set_as_current=False))
    worker, tenants = failures.worker(app), []

    @app.task(bind=True, name="job", shared=False, acks_late=True)
    def job(self):
        tenants.append(self.request.tenant)
        if len(tenants) < 3:
            raise celery.exceptions.Reject(requeue=True)

    def add_a_header(headers, **_):
        headers["tenant"] = "ann"

    celery.signals.before_task_publish.connect(add_a_header)
    assert job.apply_async(task_id="fixed").state == "PENDING"
    celery.signals.before_task_publish.disconnect(add_a_header)
    app.send_task("another.services.task")
    worker.run(3000)
    assert (tenants, [job.state for job in worker.jobs]) == (["ann"] * 3, ["done", "waiting"])


def test_a_module_that_took_the_simulated_clock_gets_the_real_one_back(failures):
    with Worker(0, 0).running(None) as worker:
        taken = time.time
        worker.run(3000)
    assert taken() == pytest.approx(time.time(), abs=60)


def test_dramatiq_keeps_its_max_age_and_its_results_to_itself(failures):
    url = f"redis://127.0.0.1:{free_port()}"
    on_dramatiq.install(broker := RedisBroker(url=url))
    broker.add_middleware(Results(backend=RedisBackend(url=url)))
    actor = dramatiq.actor(scripted("result"), broker=broker, store_results=True)
    worker = failures.worker(broker)
    message = actor.send()
    actor.send_with_options(max_age=1000, delay=3000)
    worker.run()
    assert [(job.calls, job.state) for job in worker.jobs] == [(1, "done"), (0, "dead")]
    [results] = [each for each in broker.middleware if isinstance(each, Results)]
    assert message.get_result(backend=results.backend) == "result"


def test_a_revoked_huey_task_is_not_called(failures):
    worker, send = declare("huey", failures, scripted("done"))
    send().revoke()
    worker.run()
    assert [job.calls for job in worker.jobs] == [0]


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
