import time

import fakeredis
import pytest
import rq
from helpers import (
    Flaky,
    chain,
    outcomes,
    run_python,
)

from frequent_failure import discard_on, retry_on, transient
from frequent_failure.runners import rq as rq_adapter

rq_runs = []


@transient(Flaky)
def rq_job():
    rq_runs.append(time.time())
    raise Flaky


@retry_on(Flaky, attempts=3, wait=0)
def job_with_a_policy():
    rq_runs.append(time.time())
    raise Flaky


def plain_job():
    raise Flaky


@discard_on(Flaky)
def discarded_job():
    raise Flaky


def clean_up(job, connection, *exc_info):
    rq_runs.append("cleaned up")


@pytest.fixture
def queue(redis_server, monkeypatch):
    rq_adapter.install()
    rq_runs.clear()
    # A worker that ends at once may wait a minute for the thread that listens for commands.
    monkeypatch.setattr(rq.SimpleWorker, "subscribe", lambda worker: None)
    return rq.Queue(connection=redis_server.client())


def work(queue):
    rq.SimpleWorker([queue], connection=queue.connection).work(burst=True)


def test_a_queue_that_runs_jobs_in_place_reports_them(failures, queue):
    rq.Queue(connection=queue.connection, is_async=False).enqueue(rq_job, retry=rq.Retry(3))
    assert (len(rq_runs), outcomes(failures.events)) == (1, ["gave_up"])


def test_transient_keeps_the_jobs_intervals(failures, queue):
    job = queue.enqueue(rq_job, retry=rq.Retry(2, interval=[0, 600]))
    work(queue)
    due = queue.scheduled_job_registry.get_scheduled_time(job).timestamp()
    assert (len(rq_runs), failures.events) == (2, [])
    assert due == pytest.approx(rq_runs[1] + 600, abs=10)


def test_a_requeued_job_counts_afresh(failures, queue):
    job = queue.enqueue(rq_job, retry=rq.Retry(1))
    work(queue)
    rq.requeue_job(job.id, queue.connection)
    work(queue)
    assert [decision.attempt for decision in failures.decisions] == [1, 2, 1]


@pytest.mark.parametrize(
    ("name", "waits"),
    [("absent.job", True), ("fine.absent", True), ("broken.job", False), ("bad.job", False)],
)
def test_a_missing_job_waits_and_a_broken_module_fails(
    failures, queue, tmp_path, monkeypatch, name, waits
):
    for module, code in {"fine": "", "broken": "import absent", "bad": "int('x')"}.items():
        (tmp_path / f"{module}.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    job = queue.enqueue(name)
    work(queue)
    assert job.get_status() == ("scheduled" if waits else "failed")


def test_an_unknown_job_that_is_given_up_is_not_retried(failures, queue):
    rq_adapter.install(keep_unknown=0)
    job = queue.enqueue("absent.job", retry=rq.Retry(3))
    work(queue)
    assert (job.get_status(), outcomes(failures.events)) == ("failed", ["gave_up"])


def test_forks_thin_a_flood_together_in_the_queues_redis(redis_server, sink):
    result = run_python(f"""
        import redis, rq, sentry_sdk
        from frequent_failure import before_send, transient
        from frequent_failure.runners.rq import install
        install()
        sentry_sdk.init({sink.dsn!r}, before_send=before_send, default_integrations=False)

        @transient
        def job():
            raise ConnectionError

        queue = rq.Queue(connection=redis.Redis.from_url({redis_server.url!r}))
        for _ in range(15):
            queue.enqueue("__main__.job")
        rq.Worker.subscribe = lambda worker: None
        rq.Worker([queue], connection=queue.connection).work(burst=True)
    """)
    assert outcomes(sink.events) == ["gave_up"] * 10, result.stderr


def test_a_retry_that_outlives_its_ttl_in_a_backlog_is_reported(failures, queue, clock):
    job = queue.enqueue(job_with_a_policy, ttl=30)
    rq.SimpleWorker([queue], connection=queue.connection).work(burst=True, max_jobs=1)
    assert queue.connection.ttl(job.key) == -1
    clock(31)
    work(queue)
    assert (len(rq_runs), job.get_status()) == (1, "canceled")
    assert [chain(event) for event in failures.events] == [["JobExpiredError"]]


def test_a_burst_runs_on_fakeredis(failures, queue):
    fake = rq.Queue(connection=fakeredis.FakeRedis())
    fake.enqueue(rq_job, retry=rq.Retry(1))
    work(fake)
    assert (len(rq_runs), outcomes(failures.events)) == (2, ["gave_up"])


@pytest.mark.skipif(rq.VERSION < "3", reason="RQ 2 overwrites it by itself")
@pytest.mark.parametrize("function", [plain_job, job_with_a_policy, "absent.job"])
def test_a_meta_that_the_worker_cannot_read_is_kept(failures, queue, function):
    rq_adapter.install(default=transient(Flaky))
    job = queue.enqueue(function, retry=rq.Retry(2))
    queue.connection.hset(job.key, "meta", meta := b"cabsent\nClass\n.")
    work(queue)
    attempts = [decision.attempt for decision in failures.decisions]
    assert queue.connection.hget(job.key, "meta") == meta
    assert attempts == ([1] if function == "absent.job" else [1, 2, 3])


def test_a_discard_runs_the_jobs_failure_callback(failures, queue):
    job = queue.enqueue(discarded_job, on_failure=rq.Callback(clean_up))
    work(queue)
    assert (rq_runs, job.get_status(), failures.events) == (["cleaned up"], "canceled", [])
