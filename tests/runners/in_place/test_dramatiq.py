import gc
import logging
import weakref

import dramatiq
import pytest
import sentry_sdk
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import Retries
from helpers import (
    Flaky,
    Gone,
    outcomes,
    scripted,
)
from loopback import wait_for

from frequent_failure import discard_on, retry_on, transient
from frequent_failure.runners.dramatiq import install


def run(broker, function, message=None, **options):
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
def test_its_own_limits_and_filters_hold(failures, broker, message, options, runs):
    job = scripted(Flaky)
    run(broker, transient(Flaky)(job), message, **options)
    assert (len(job.runs), failures.decisions[-1].outcome) == (runs, "gave_up")
    assert outcomes(failures.events) == ["gave_up"] * ("throws" not in options)


@pytest.mark.parametrize("rule", [transient(Flaky), retry_on(Flaky, attempts=2, wait=0)])
def test_on_retry_exhausted_is_sent_once(failures, broker, rule):
    told = scripted(None)
    dramatiq.actor(told, actor_name="told", broker=broker)
    run(broker, rule(scripted(Flaky)), max_retries=1, on_retry_exhausted="told")
    broker.join("default", fail_fast=False)
    assert len(told.runs) == 1


def test_retry_when_is_asked_once_about_each_run_of_a_bug(failures, broker):
    asked = scripted(True, False)
    run(broker, transient(Flaky, upstream="a")(scripted(KeyError)), retry_when=asked)
    assert [retries for retries, _ in asked.runs] == [0, 1]


def test_a_generic_actors_rules_are_the_jobs(failures, broker):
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


def test_a_retry_that_outlives_max_age_is_reported(failures, broker):
    run(broker, retry_on(Flaky, wait=1.5)(scripted(Flaky)), max_age=1400)
    assert [event["fingerprint"][2] for event in failures.events] == [
        "frequent_failure.JobExpiredError"
    ]


def test_a_direct_call_is_a_plain_call(failures, broker):
    actor = dramatiq.actor(retry_on(Flaky)(scripted(Flaky, "done")), broker=broker)
    assert actor() == "done"


def test_a_discard_reaches_a_middleware_that_knows_nothing_of_skips(failures, broker):
    class Locking(dramatiq.Middleware):
        def after_process_message(self, broker, message, *, result=None, exception=None):
            released.append(type(exception))

    released = []
    broker.add_middleware(Locking())
    dramatiq.actor(discard_on(Gone)(scripted(Gone)), broker=broker).send()
    broker.join("default")
    assert (released, failures.events) == ([Gone], [])


@pytest.mark.parametrize("rule", [transient(Flaky), retry_on(Flaky, wait=60)])
def test_a_middleware_hears_of_the_failure_and_then_of_its_retry(failures, broker, rule):
    class Status(dramatiq.Middleware):  # as django-dramatiq's
        def after_process_message(self, broker, message, *, result=None, exception=None):
            heard.append("failed")

        def after_enqueue(self, broker, message, delay):
            heard.append("delayed" if delay else "enqueued")

    heard = []
    broker.add_middleware(Status())
    dramatiq.actor(rule(scripted(Flaky)), broker=broker).send()
    wait_for(lambda: len(heard) == 3)
    assert [each for each in heard if each != "enqueued"] == ["failed", "delayed"]


@pytest.mark.parametrize("rule", [None, transient(Flaky), retry_on(Flaky, attempts=2, wait=0)])
@pytest.mark.parametrize("is_default", [False, True])
def test_a_failed_jobs_locals_do_not_wait_for_the_collector(
    failures, redis_server, request, rule, is_default
):
    class Large:
        pass

    def job():
        large = Large()
        alive.add(large)
        runs.append(True)
        raise Flaky

    alive, runs, broker = weakref.WeakSet(), [], RedisBroker(url=redis_server.url)
    request.addfinalizer(lambda: logging.disable(logging.NOTSET))
    logging.disable()  # pytest would keep each record, and its traceback
    request.addfinalizer(gc.enable)
    gc.disable()
    install(broker, default=rule if is_default else None)
    function = job if is_default or not rule else rule(job)
    dramatiq.actor(function, broker=broker, max_retries=1, min_backoff=1).send()
    (worker := dramatiq.Worker(broker, worker_timeout=20, worker_threads=1)).start()
    request.addfinalizer(worker.stop)
    wait_for(lambda: len(runs) == 2 and not alive, timeout=10)


def test_a_middleware_that_captures_a_discard_makes_no_event(failures, broker):
    class Capturing(dramatiq.Middleware):  # as in sentry-sdk 2.20
        def after_process_message(self, broker, message, *, result=None, exception=None):
            sentry_sdk.capture_exception(exception)

    broker.add_middleware(Capturing())
    dramatiq.actor(discard_on(Gone)(scripted(Gone)), broker=broker).send()
    broker.join("default")
    assert (len(failures.decisions), failures.events) == (1, [])


@pytest.mark.parametrize("fails", [False, True])
def test_a_subclass_of_retries_that_declines_leaves_a_report(failures, broker, fails):
    class Declining(Retries):
        def after_process_message(self, broker, message, **outcome):
            if fails:
                message.fail()

    broker.middleware[:] = [Declining() if type(m) is Retries else m for m in broker.middleware]
    dramatiq.actor(transient(Flaky)(scripted(Flaky)), broker=broker).send()
    [event] = wait_for(lambda: failures.events, timeout=10)
    assert event["logentry"]["formatted"].endswith("gave up after 1 attempt")


def test_an_unknown_message_does_not_hang_a_users_test(broker):
    broker.declare_queue("default")
    broker.enqueue(dramatiq.Message("default", "absent", (), {}, {}))
    broker.join("default", fail_fast=False, timeout=5000)
    assert len(broker.dead_letters) == 1
