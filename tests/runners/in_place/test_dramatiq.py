import dramatiq
import pytest
from helpers import (
    Flaky,
    Gone,
    outcomes,
    scripted,
)
from loopback import wait_for

from frequent_failure import discard_on, retry_on, transient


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
