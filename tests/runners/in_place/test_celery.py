import base64
import json
import logging
import re

import celery
import pytest
import sentry_sdk
from celery.app.trace import build_tracer
from celery.contrib.testing.worker import start_worker
from celery_singleton import Singleton
from helpers import (
    Flaky,
    Gone,
    captured,
    is_wrapper,
    outcomes,
    run_python,
    scripted,
)
from loopback import wait_for

from frequent_failure import discard_on, retry_on, transient
from frequent_failure.runners import _unknown
from frequent_failure.runners import celery as celery_adapter


def test_a_direct_call_is_a_plain_call(app, failures):
    job = scripted(Flaky)
    assert is_wrapper(captured(app.task(transient(Flaky)(job))))
    failures.exit()
    assert (len(job.runs), outcomes(failures.events)) == (1, ["unresolved"])


@pytest.mark.parametrize("propagates", [False, True])
@pytest.mark.parametrize("rule", [transient(Flaky), retry_on(Flaky, attempts=4)])
def test_an_eager_task_retries_in_place(app, failures, rule, propagates):
    app.conf.update(task_always_eager=True, task_eager_propagates=propagates)
    heals, dies = scripted(Flaky, Flaky, "done"), scripted(Flaky)
    assert app.task(name="heals", shared=False)(rule(heals)).delay().get() == "done"
    with pytest.raises(Flaky):
        app.task(name="dies", shared=False)(rule(dies)).delay().get()
    assert (len(dies.runs), outcomes(failures.events)) == (4, ["gave_up"])


def test_an_eager_chain_stops_at_a_discard(app, failures):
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
def test_its_filters_judge_the_original(app, failures, options, runs):
    job = scripted(Flaky)
    app.task(shared=False, **options)(transient(Flaky)(job)).apply()
    assert (len(job.runs), failures.decisions[-1].outcome) == (runs, "gave_up")
    assert outcomes(failures.events) == ["gave_up"] * ("throws" not in options)


def test_transient_keeps_the_tasks_backoff(app, failures):
    waits = []

    class Base(celery.Task):
        def on_retry(self, error, task_id, args, kwargs, info):
            waits.append(info.exception.exc.when)

    options = {"retry_backoff": 2, "retry_backoff_max": 5, "retry_jitter": False}
    app.task(base=Base, shared=False, **options)(transient(Flaky)(scripted(Flaky))).apply()
    assert waits == [2, 4, 5]


def test_a_limit_that_the_task_sets_itself_holds(app, failures):
    @app.task(bind=True, max_retries=None, shared=False)
    @transient(Flaky)
    def job(self):
        self.retry(exc=Flaky(), max_retries=1)

    job.apply()
    assert [(d.outcome, d.attempt) for d in failures.decisions] == [("gave_up", 2)]


def test_delay_still_checks_arguments(app):
    @app.task(bind=True, shared=False)
    @transient
    def job(self, user_id):
        pass

    with pytest.raises(TypeError, match="user_id"):
        job.delay()


@pytest.mark.parametrize("backend", ["cache+memory://", "file://{}"])
def test_a_discard_is_final_on_any_backend(failures, tmp_path, backend):
    app = celery.Celery(backend=backend.format(tmp_path), set_as_current=False)
    celery_adapter.install(app)
    task = app.task(shared=False)(discard_on(Gone)(scripted(Gone)))
    after = task.si().set(task_id="after")
    build_tracer(task.name, task, app=app)("id", (), {}, {"id": "id", "chain": [after]})
    assert [app.AsyncResult(each).state for each in ("id", "after")] == ["REVOKED"] * 2


def test_a_class_based_task_is_supervised(app, failures):
    class Job(celery.Task):
        name, autoretry_for = "job", (Flaky,)

        @retry_on(Flaky, attempts=2)
        def run(self):
            raise Flaky

    assert type(app.register_task(Job()).apply().result) is Flaky
    assert [decision.outcome for decision in failures.decisions] == ["hidden", "gave_up"]


def test_a_discard_runs_after_return(app, failures):
    class Locking(celery.Task):
        def after_return(self, status, *rest):
            released.append(status)

    released = []
    app.task(base=Locking, shared=False)(discard_on(Gone)(scripted(Gone))).apply()
    assert released == ["REVOKED"]


def test_a_limit_that_the_task_sets_around_a_helper_holds(app, failures):
    work = scripted(Flaky)

    @app.task(bind=True, shared=False)
    def job(self):
        try:
            transient(Flaky)(work)()
        except Flaky as error:
            raise self.retry(exc=error, max_retries=1) from None

    job.apply()
    assert (len(work.runs), outcomes(failures.events)) == (2, ["gave_up"])


def test_a_spent_retry_with_no_exc_is_a_death_and_is_thinned(app, events):
    @app.task(bind=True, max_retries=1, shared=False)
    @transient(Flaky)
    def job(self):
        try:
            raise Flaky
        except Flaky:
            logging.getLogger("app").exception("failed")
            self.retry()

    for _ in range(12):
        sentry_sdk.capture_exception(job.apply().result)
    assert outcomes(events) == ["gave_up"] * 10


def test_an_undecorated_task_is_heard_when_it_dies_of_what_another_gave_up_on(app, events):
    error = Flaky()
    app.task(name="first", shared=False)(retry_on(Flaky, attempts=1)(scripted(error))).apply()
    sentry_sdk.capture_exception(
        app.task(name="next", shared=False)(scripted(error)).apply().result
    )
    assert outcomes(events) == ["gave_up", None]


@pytest.mark.parametrize("rule", [transient(Flaky), retry_on(Flaky, attempts=1)])
@pytest.mark.parametrize(("logs", "expected"), [(True, ["gave_up"]), (False, [])])
def test_an_expected_error_from_a_helper_is_reported_only_if_the_task_logged_it(
    app, events, rule, logs, expected
):
    helper = rule(scripted(Flaky))

    @app.task(throws=(Flaky,), shared=False)
    @transient(Flaky)
    def job():
        try:
            helper()
        except Flaky:
            if logs:  # we drop this event, so a report must take its place
                logging.getLogger("app").exception("failed")
            raise

    job.apply()
    assert outcomes(events) == expected


def test_a_broker_that_cannot_delay_holds_an_unknown_task_and_offers_it_again(
    app, failures, monkeypatch
):
    monkeypatch.setattr(_unknown, "FIRST_WAIT", 0.2)
    app.conf.broker_transport_options = {"polling_interval": 0.05}
    with start_worker(app, perform_ping_check=False, queues=["unknown"]):
        app.send_task("absent", queue="unknown")
        wait_for(lambda: len(failures.decisions) >= 2)
    assert {decision.outcome for decision in failures.decisions} == {"hidden"}


@pytest.mark.parametrize(
    ("options", "expected"), [({"throws": (Gone,)}, ["gave_up"]), ({"autoretry_for": (Gone,)}, [])]
)
def test_a_helper_that_gave_up_is_reported_unless_the_task_runs_again(
    app, events, options, expected
):
    helper = retry_on(Flaky, attempts=1)(scripted(Flaky, Flaky, "done"))

    @app.task(shared=False, **options)
    def job():
        try:
            helper()
        except Flaky as error:
            sentry_sdk.capture_exception()
            raise Gone from error

    job.apply()
    assert outcomes(events) == expected


def test_install_imports_none_of_the_worker():
    result = run_python("""
        import sys, celery
        from frequent_failure.runners.celery import install
        install(app := celery.Celery())
        @app.task
        def job(): ...

        app.finalize()
        print("celery.worker.request" in sys.modules)
    """)
    assert result.stdout == "False\n", result.stderr


@pytest.mark.parametrize(
    ("rule", "runs", "state"),
    [
        (transient(Flaky), 2, "SUCCESS"),
        (retry_on(Flaky, wait=0), 2, "SUCCESS"),
        (discard_on(Flaky), 1, "REVOKED"),
    ],
)
def test_a_lock_against_duplicates_loses_no_retry_and_is_released(
    failures, redis_server, monkeypatch, rule, runs, state
):
    monkeypatch.setattr("celery_singleton.backends._backend", None)
    app = celery.Celery(broker=redis_server.url, backend="cache+memory://", set_as_current=False)
    app.conf.update(singleton_backend_url=redis_server.url, worker_send_task_events=True)
    celery_adapter.install(app)
    job, store = scripted(Flaky, "done"), redis_server.client()
    task = app.task(name="locked", base=Singleton, shared=False, default_retry_delay=0)(rule(job))
    (listener := store.pubsub()).psubscribe("*celeryev*")

    def is_closed():
        message = listener.get_message(ignore_subscribe_messages=True)
        body = message and base64.b64decode(json.loads(message["data"])["body"])
        return body and re.search(b"task-(succeeded|revoked)", body)

    with start_worker(app, perform_ping_check=False):
        result = task.delay()
        wait_for(is_closed, timeout=20)
    assert (len(job.runs), result.state, store.keys("SINGLETONLOCK*")) == (runs, state, [])


def test_a_second_worker_starts_in_one_process(app, failures):
    app.conf.broker_transport_options = {"polling_interval": 0.05}
    task = app.task(name="twice", shared=False)(scripted("done"))
    for _ in range(2):
        with start_worker(app, perform_ping_check=False):
            assert task.delay().get(20, interval=0.05) == "done"
