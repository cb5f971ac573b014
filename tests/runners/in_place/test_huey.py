from functools import partial

import pytest
from helpers import (
    Flaky,
    outcomes,
    scripted,
)
from huey.exceptions import RateLimitExceeded

from frequent_failure import retry_on, transient


def drain(huey):
    while task := huey.dequeue():
        huey.execute(task)


def test_immediate_mode_retries_in_place(failures, huey):
    huey.immediate, job = True, scripted(Flaky)
    huey.task(retry_delay=60)(retry_on(Flaky, attempts=3)(job))()
    assert (len(job.runs), outcomes(failures.events)) == (3, ["gave_up"])


def test_a_budget_on_the_message_holds_and_no_counter_is_left(failures, huey):
    job = scripted(Flaky, KeyError, Flaky)
    huey.task(retries=9)(transient(Flaky)(job))(retries=2)
    drain(huey)
    assert [(d.outcome, d.attempt) for d in failures.decisions] == [
        ("hidden", 1),
        ("gave_up", 3),
    ]
    assert not huey.storage._counters


def test_transient_keeps_the_tasks_backoff(failures, huey):
    huey.task(retries=2, retry_delay=10, retry_backoff=3)(transient(Flaky)(scripted(Flaky)))()
    drain(huey)
    [waiting] = huey.scheduled()
    assert (waiting.retries, waiting.retry_delay) == (1, 30)


def test_a_retry_that_a_lock_turns_away_is_reported(failures, huey):
    huey.task()(huey.lock_task("lock")(retry_on(Flaky, wait=0)(scripted(Flaky))))()
    huey.execute(huey.dequeue())
    with huey.lock_task("lock"):
        drain(huey)
    assert (outcomes(failures.events), huey.storage._counters) == (["gave_up"], {})


def test_a_queue_is_refused(huey):
    with pytest.raises(ValueError, match="remove queue="):
        huey.task()(retry_on(queue="critical")(scripted(1)))


def test_a_payload_that_cannot_be_decoded_stays_loud(huey):
    huey.storage.enqueue(b"not a message")
    with pytest.raises(Exception, match="pickle|load|invalid"):  # noqa: RUF043
        huey.dequeue()


@pytest.mark.parametrize(
    ("rule", "expected"), [(transient, "hidden"), (partial(retry_on, attempts=1), "gave_up")]
)
def test_a_rate_limit_that_is_listed_keeps_its_own_retry_or_the_rules(
    failures, huey, rule, expected
):
    huey.task()(rule(RateLimitExceeded)(scripted(RateLimitExceeded("key", 60))))()
    drain(huey)
    assert [decision.outcome for decision in failures.decisions] == [expected]
    assert len(huey.scheduled()) == (expected == "hidden")
