"""Direct calls, eager modes, and each runner's own peculiarities."""

import asyncio
import time
from contextlib import aclosing

import arq
import celery
import dramatiq
import huey as hueys
import pytest
import rq
import taskiq
from celery.app.trace import build_tracer
from celery.exceptions import Ignore, SoftTimeLimitExceeded
from dramatiq.brokers.stub import StubBroker
from helpers import Flaky, Gone, captured, outcomes, run_python, scripted
from huey.exceptions import TaskLockedException
from loopback import wait_for
from rq.timeouts import JobTimeoutException
from taskiq.kicker import AsyncKicker
from taskiq_redis import PubSubBroker

from frequent_failure import FrequentFailureError, discard_on, retry_on, transient
from frequent_failure.runners import UnknownJobs
from frequent_failure.runners import arq as arq_adapter
from frequent_failure.runners import celery as celery_adapter
from frequent_failure.runners import dramatiq as dramatiq_adapter
from frequent_failure.runners import huey as huey_adapter
from frequent_failure.runners import rq as rq_adapter
from frequent_failure.runners import taskiq as taskiq_adapter


@pytest.fixture
def app():
    app = celery.Celery(broker="memory://", backend="cache+memory://", set_as_current=False)
    celery_adapter.install(app)
    return app


@pytest.fixture
def broker():
    broker = StubBroker()
    dramatiq_adapter.install(broker)
    worker = dramatiq.Worker(broker, worker_timeout=20, worker_threads=1)
    worker.start()
    yield broker
    worker.stop()


@pytest.fixture
def huey():
    huey = hueys.MemoryHuey()
    huey_adapter.install(huey)
    return huey


def drain(huey):
    while task := huey.dequeue():
        huey.execute(task)


@pytest.mark.parametrize(
    "signal",
    [Ignore, SoftTimeLimitExceeded, dramatiq.Retry, TaskLockedException, JobTimeoutException],
)
def test_control_flow_passes_through_a_plain_call_and_cannot_be_listed(failures, signal):
    assert type(captured(discard_on(Exception)(scripted(signal)))) is signal
    with pytest.raises(TypeError, match="always passes through"):
        retry_on(signal)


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
    waits = [unknown.wait("job", now - age, KeyError()) for age in (0, 60, 899, 900, 5000, 86400)]
    assert waits == [*(pytest.approx(wait, rel=0.12) for wait in (5, 30, 180, 180, 180)), None]
    assert outcomes(failures.events) == ["still_failing", "gave_up"]


class TestCelery:
    def test_a_direct_call_is_a_plain_call(self, app, failures):
        job = scripted(Flaky)
        assert type(captured(app.task(transient(Flaky)(job)))) is FrequentFailureError
        failures.exit()
        assert (len(job.runs), outcomes(failures.events)) == (1, ["unresolved"])

    @pytest.mark.parametrize("propagates", [False, True])
    @pytest.mark.parametrize("rule", [transient(Flaky), retry_on(Flaky, attempts=4)])
    def test_an_eager_task_retries_in_place(self, app, failures, rule, propagates):
        app.conf.update(task_always_eager=True, task_eager_propagates=propagates)
        heals, dies = scripted(Flaky, Flaky, "done"), scripted(Flaky)
        assert app.task(name="heals", shared=False)(rule(heals)).delay().get() == "done"
        with pytest.raises(Flaky):
            app.task(name="dies", shared=False)(rule(dies)).delay().get()
        assert (len(dies.runs), outcomes(failures.events)) == (4, ["gave_up"])

    def test_an_eager_chain_stops_at_a_discard(self, app, failures):
        after = scripted("done")
        first = app.task(name="first", shared=False)(discard_on(Gone)(scripted(Gone)))
        (first.si() | app.task(name="after", shared=False)(after).si()).apply()
        assert (after.runs, failures.events) == ([], [])

    @pytest.mark.parametrize(
        ("options", "runs"),
        [
            ({"autoretry_for": (Flaky,), "retry_kwargs": {"max_retries": 1}}, 2),
            ({"autoretry_for": (Exception,), "dont_autoretry_for": (Flaky,)}, 1),
            ({"throws": (Flaky,)}, 1),
            ({"throws": (Flaky,), "autoretry_for": (Flaky,)}, 4),
        ],
    )
    def test_its_filters_judge_the_original(self, app, failures, options, runs):
        job = scripted(Flaky)
        app.task(shared=False, **options)(transient(Flaky)(job)).apply()
        assert (len(job.runs), outcomes(failures.events)) == (runs, ["gave_up"])

    def test_transient_keeps_the_tasks_backoff(self, app, failures):
        waits = []

        class Base(celery.Task):
            def on_retry(self, error, task_id, args, kwargs, info):
                waits.append(info.exception.exc.when)

        options = {"retry_backoff": 2, "retry_backoff_max": 5, "retry_jitter": False}
        app.task(base=Base, shared=False, **options)(transient(Flaky)(scripted(Flaky))).apply()
        assert waits == [2, 4, 5]

    def test_a_limit_that_the_task_sets_itself_holds(self, app, failures):
        @app.task(bind=True, max_retries=None, shared=False)
        @transient(Flaky)
        def job(self):
            self.retry(exc=Flaky(), max_retries=1)

        job.apply()
        assert [(d.outcome, d.attempt) for d in failures.decisions] == [("gave_up", 2)]

    def test_delay_still_checks_arguments(self, app):
        @app.task(bind=True, shared=False)
        @transient
        def job(self, user_id):
            pass

        with pytest.raises(TypeError, match="user_id"):
            job.delay()

    @pytest.mark.parametrize("backend", ["cache+memory://", "file://{}"])
    def test_a_discard_is_final_on_any_backend(self, failures, tmp_path, backend):
        app = celery.Celery(backend=backend.format(tmp_path), set_as_current=False)
        celery_adapter.install(app)
        task = app.task(shared=False)(discard_on(Gone)(scripted(Gone)))
        after = task.si().set(task_id="after")
        build_tracer(task.name, task, app=app)("id", (), {}, {"id": "id", "chain": [after]})
        assert [app.AsyncResult(each).state for each in ("id", "after")] == ["REVOKED"] * 2

    def test_a_class_based_task_is_supervised(self, app, failures):
        class Job(celery.Task):
            name, autoretry_for = "job", (Flaky,)

            @retry_on(Flaky, attempts=2)
            def run(self):
                raise Flaky

        assert type(app.register_task(Job()).apply().result) is Flaky
        assert [decision.outcome for decision in failures.decisions] == ["hidden", "gave_up"]


class TestDramatiq:
    def run(self, broker, function, message=None, **options):
        actor = dramatiq.actor(function, broker=broker, **{"min_backoff": 1, **options})
        actor.send_with_options(**message or {})
        wait_for(lambda: broker.dead_letters)

    @pytest.mark.parametrize(
        ("message", "options", "runs"),
        [
            ({"max_retries": 1}, {"max_retries": 5}, 2),
            ({}, {"throws": (Flaky,)}, 1),
            ({}, {"retry_when": lambda n, error: not isinstance(error, Flaky)}, 1),
        ],
    )
    def test_its_own_limits_and_filters_hold(self, failures, broker, message, options, runs):
        job = scripted(Flaky)
        self.run(broker, transient(Flaky)(job), message, **options)
        assert (len(job.runs), outcomes(failures.events)) == (runs, ["gave_up"])

    @pytest.mark.parametrize("rule", [transient(Flaky), retry_on(Flaky, attempts=2, wait=0)])
    def test_on_retry_exhausted_is_sent_once(self, failures, broker, rule):
        told = scripted(None)
        dramatiq.actor(told, actor_name="told", broker=broker)
        self.run(broker, rule(scripted(Flaky)), max_retries=1, on_retry_exhausted="told")
        broker.join("default", fail_fast=False)
        assert len(told.runs) == 1

    def test_a_generic_actors_rules_are_the_jobs(self, failures, broker):
        work, given = scripted(Flaky), broker

        class Job(dramatiq.GenericActor):
            class Meta:
                broker, min_backoff = given, 1

            @retry_on(Flaky, attempts=3, wait=0)
            def perform(self):
                work()

        Job.send()
        wait_for(lambda: broker.dead_letters)
        assert (len(work.runs), outcomes(failures.events)) == (3, ["gave_up"])

    def test_a_retry_that_outlives_max_age_is_reported(self, failures, broker):
        self.run(broker, retry_on(Flaky, wait=1.5)(scripted(Flaky)), max_age=1400)
        assert [event["fingerprint"][2] for event in failures.events] == [
            "frequent_failure.JobExpiredError"
        ]

    def test_a_direct_call_is_a_plain_call(self, failures, broker):
        actor = dramatiq.actor(retry_on(Flaky)(scripted(Flaky, "done")), broker=broker)
        assert actor() == "done"


class TestHuey:
    def test_immediate_mode_retries_in_place(self, failures, huey):
        huey.immediate, job = True, scripted(Flaky)
        huey.task(retry_delay=60)(retry_on(Flaky, attempts=3)(job))()
        assert (len(job.runs), outcomes(failures.events)) == (3, ["gave_up"])

    def test_a_budget_on_the_message_holds_and_no_counter_is_left(self, failures, huey):
        job = scripted(Flaky, KeyError, Flaky)
        huey.task(retries=9)(transient(Flaky)(job))(retries=2)
        drain(huey)
        assert [(d.outcome, d.attempt) for d in failures.decisions] == [
            ("hidden", 1),
            ("gave_up", 3),
        ]
        assert not huey.storage._counters

    def test_transient_keeps_the_tasks_backoff(self, failures, huey):
        huey.task(retries=2, retry_delay=10, retry_backoff=3)(transient(Flaky)(scripted(Flaky)))()
        drain(huey)
        [waiting] = huey.scheduled()
        assert (waiting.retries, waiting.retry_delay) == (1, 30)

    def test_a_retry_that_a_lock_turns_away_is_reported(self, failures, huey):
        huey.task()(huey.lock_task("lock")(retry_on(Flaky, wait=0)(scripted(Flaky))))()
        huey.execute(huey.dequeue())
        with huey.lock_task("lock"):
            drain(huey)
        assert (outcomes(failures.events), huey.storage._counters) == (["gave_up"], {})

    def test_a_queue_is_refused(self, huey):
        with pytest.raises(ValueError, match="remove queue="):
            huey.task()(retry_on(queue="critical")(scripted(1)))

    def test_a_payload_that_cannot_be_decoded_stays_loud(self, huey):
        huey.storage.enqueue(b"not a message")
        with pytest.raises(Exception, match="pickle|load|invalid"):  # noqa: RUF043
            huey.dequeue()


rq_runs = []


@transient(Flaky)
def rq_job():
    rq_runs.append(time.time())
    raise Flaky


class TestRq:
    @pytest.fixture
    def queue(self, redis_server, monkeypatch):
        rq_adapter.install()
        rq_runs.clear()
        # A worker that ends at once may wait a minute for the thread that listens for commands.
        monkeypatch.setattr(rq.SimpleWorker, "subscribe", lambda worker: None)
        return rq.Queue(connection=redis_server.client())

    def work(self, queue):
        rq.SimpleWorker([queue], connection=queue.connection).work(burst=True)

    def test_a_queue_that_runs_jobs_in_place_reports_them(self, failures, queue):
        rq.Queue(connection=queue.connection, is_async=False).enqueue(rq_job, retry=rq.Retry(3))
        assert (len(rq_runs), outcomes(failures.events)) == (1, ["gave_up"])

    def test_transient_keeps_the_jobs_intervals(self, failures, queue):
        job = queue.enqueue(rq_job, retry=rq.Retry(2, interval=[0, 600]))
        self.work(queue)
        due = queue.scheduled_job_registry.get_scheduled_time(job).timestamp()
        assert (len(rq_runs), failures.events) == (2, [])
        assert due == pytest.approx(rq_runs[1] + 600, abs=10)

    def test_a_requeued_job_counts_afresh(self, failures, queue):
        job = queue.enqueue(rq_job, retry=rq.Retry(1))
        self.work(queue)
        rq.requeue_job(job.id, queue.connection)
        self.work(queue)
        assert [decision.attempt for decision in failures.decisions] == [1, 2, 1]

    @pytest.mark.parametrize(
        ("name", "waits"),
        [("absent.job", True), ("fine.absent", True), ("broken.job", False), ("bad.job", False)],
    )
    def test_a_missing_job_waits_and_a_broken_module_fails(
        self, failures, queue, tmp_path, monkeypatch, name, waits
    ):
        for module, code in {"fine": "", "broken": "import absent", "bad": "int('x')"}.items():
            (tmp_path / f"{module}.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path)
        job = queue.enqueue(name)
        self.work(queue)
        assert job.get_status() == ("scheduled" if waits else "failed")

    def test_an_unknown_job_that_is_given_up_is_not_retried(self, failures, queue):
        rq_adapter.install(keep_unknown=0)
        job = queue.enqueue("absent.job", retry=rq.Retry(3))
        self.work(queue)
        assert (job.get_status(), outcomes(failures.events)) == ("failed", ["gave_up"])

    def test_forks_thin_a_flood_together_in_the_queues_redis(self, redis_server, sink):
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


def test_arq_reports_a_retry_that_expires_in_a_backlog(failures, redis_server):
    async def main():
        pool = await arq.create_pool(arq.connections.RedisSettings.from_dsn(redis_server.url))
        job = arq.func(retry_on(Flaky, wait=0.5)(scripted(Flaky, is_async=True)), name="job")
        settings = {"functions": [job], "redis_pool": pool, "handle_signals": False}
        arq_adapter.install(settings)
        await pool.enqueue_job("job", _job_id="id")
        await arq.Worker(**settings, burst=True, max_burst_jobs=1, poll_delay=0.01).main()
        await pool.pexpire("arq:job:id", 1)
        await arq.Worker(**settings, burst=True, poll_delay=0.01).main()

    asyncio.run(main())
    assert [(d.outcome, d.job) for d in failures.decisions] == [
        ("hidden", "job"),
        ("gave_up", "job"),
    ]


class TestTaskiq:
    def run(self, function, *middlewares, **labels):
        async def main():
            broker = taskiq.InMemoryBroker().with_middlewares(*middlewares)
            taskiq_adapter.install(broker)
            task = broker.task(**labels)(function)
            await broker.startup()
            result = await (await task.kiq()).wait_result(0.01, timeout=30)
            await broker.shutdown()
            return result

        return asyncio.run(main())

    def test_a_broker_that_cannot_delay_still_waits(self, failures):
        started = time.monotonic()
        result = self.run(retry_on(Flaky, wait=0.3)(scripted(Flaky, "done")))
        assert (result.return_value, failures.events) == ("done", [])
        assert time.monotonic() - started >= 0.3

    @pytest.mark.parametrize("no_result", [True, False])
    def test_the_middlewares_defaults_hold(self, failures, no_result):
        job = scripted(Flaky, "done")
        self.run(transient(Flaky)(job), taskiq.SimpleRetryMiddleware(2, True, no_result))
        assert [decision.outcome for decision in failures.decisions] == ["hidden"]

    def test_a_timeout_in_a_thread_is_still_listed(self, failures):
        result = self.run(retry_on(wait=0)(scripted(TimeoutError, "done")))
        assert (result.return_value, failures.events) == ("done", [])

    def test_a_broadcast_is_not_put_back(self, failures, redis_server):
        async def main():
            broker = PubSubBroker(redis_server.url)
            taskiq_adapter.install(broker)
            async with aclosing(broker.listen()) as deliveries:
                heard = asyncio.ensure_future(anext(deliveries))
                while not (heard.done() or failures.decisions):
                    await AsyncKicker("unknown", broker, {}).kiq()
                    await asyncio.sleep(0.05)
                assert failures.decisions == []
            await broker.shutdown()

        asyncio.run(main())

    def test_without_a_retry_middleware_there_is_no_budget(self, failures):
        result = self.run(transient(Flaky)(scripted(Flaky)), retry_on_error=True)
        assert (type(result.error), outcomes(failures.events)) == (Flaky, ["gave_up"])

    def test_a_queue_is_refused_where_the_broker_cannot_route(self):
        with pytest.raises(ValueError, match="remove queue="):
            self.run(retry_on(queue="critical")(scripted(1)))
