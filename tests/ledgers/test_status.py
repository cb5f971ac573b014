"""`upstreams()`, and what the command line says of upstreams."""

import json
import time
from datetime import UTC, datetime

import pytest
from helpers import Flaky, captured, run_python, scripted

from frequent_failure import configure, discard_on, retry_on, transient, upstreams
from frequent_failure._settings import settings
from frequent_failure._upstreams.shared import circuits


def test_each_state_is_told_to_python_and_as_json(failures, url, command):
    configure(ledger=url)
    transient(upstream="Healthy")(scripted("done"))()
    for customer in range(5):
        captured(transient(Flaky, upstream="failing")(scripted(Flaky)), customer)
    command("hold", "paused", "--for", "1h", "--ledger", url)
    states = [(each.name, each.state, each.held, each.cause) for each in upstreams()]
    assert states == [
        ("failing", "down", 0, "Flaky"),
        ("healthy", "up", 0, None),
        ("paused", "held", 0, None),
    ]
    printed = json.loads(command("upstreams", "--json", "--ledger", url)[1])
    assert [list(each) for each in printed] == [["name", "state", "since", "held", "cause"]] * 3
    ages = [
        each["since"] and datetime.now(UTC) - datetime.fromisoformat(each["since"])
        for each in printed
    ]
    assert [age and age.total_seconds() < 60 for age in ages] == [True, None, True]
    assert "healthy is up\n" in command("upstreams", "--ledger", url)[1]
    assert upstreams(url) == upstreams()


def test_an_outage_that_no_job_has_met_for_an_hour_is_over(failures, url, clock):
    configure(ledger=url)
    for customer in range(5):
        captured(transient(Flaky, upstream="a")(scripted(Flaky)), customer)
    clock(3700)
    assert [each.state for each in upstreams()] == ["up"]


def test_a_ledger_that_cannot_be_read_is_not_taken_for_calm(failures, redis_server):
    redis_server.stop()
    with pytest.raises(Exception, match="onnect"):
        upstreams(redis_server.url)


def test_a_process_that_is_no_worker_reads_its_runners_redis(redis_server, command):
    pytest.importorskip("celery")
    command("hold", "a", "--for", "1h", "--ledger", redis_server.url)
    program = """
        from celery import Celery
        from frequent_failure import upstreams
        from frequent_failure.runners.celery import install
        install(Celery(broker={!r}))
        print(upstreams()[0].state)
    """
    assert run_python(program.format(redis_server.url)).stdout == "held\n"
    assert "no ledger to read" in run_python(program.format("memory://")).stderr


@pytest.mark.parametrize("end", ["done", KeyError, LookupError], ids=["done", "bug", "discarded"])
def test_the_count_of_held_jobs_is_true_at_each_step(failures, end):
    worker, work = failures.worker(), scripted(end)
    worker.cost = 0.1

    @retry_on(Flaky, upstream="a")
    @discard_on(LookupError, unless=KeyError)
    def job(number):
        if worker.elapsed < 30:
            raise Flaky
        return work() if number % 2 else None

    for number in range(60):
        worker.enqueue(job, number)
    worker.run(25)
    for _ in range(40):
        left = sum(each.state == "waiting" for each in worker.jobs)
        assert [each.held for each in upstreams()] == [left]
        worker.run(1)
    assert left == 0


def test_the_report_keeps_a_week_of_outages(failures, url, report, clock):
    configure(ledger=url)
    for seconds in (35, 1):
        job = transient(Flaky, upstream="a")(scripted(*[Flaky] * 5, "done"))
        for customer in range(5):
            captured(job, customer, seconds)
        clock(seconds)
        job()
        circuits.clear()
    clock(6 * 86400)
    assert report("--ledger", url)[1].count("a was down from") == 2
    assert report("--ledger", url, "--since", "1d")[1].count("a was down from") == 0
    clock(2 * 86400)
    assert report("--ledger", url)[1].count("a was down from") == 0
    if url.startswith("redis"):
        import redis

        assert redis.from_url(url).ttl("frequent_failure:v1:held:OUTAGES") > 6 * 86400


def test_a_hold_on_a_name_that_no_job_has_used_says_so(failures, url, command):
    configure(ledger=url)
    transient(upstream="payments")(scripted("done"))()

    def hold(*words):
        return command("hold", *words, "--for", "1h", "--ledger", url)

    status, out, error = hold("paymnets")
    assert (status, out, "Did you mean payments?" in error) == (1, "", True)
    for _ in range(2):  # holding it does not make it known
        status, out, error = hold("mail")
        assert (status, "no job has used" in error, "nearest is payments" in error) == (0, 1, 1)
    assert (hold("payments")[::2], hold("payments2", "--new")[::2]) == ((0, ""), (0, ""))
    assert [each.name for each in upstreams()] == ["mail", "payments", "payments2"]


def test_waking_a_job_that_has_ended_does_not_count_it_again(failures, url):
    configure(ledger=url)
    ledger, now = settings.ledger.shared, time.time()
    ledger.hold("a", ["waits", "ended"], now + 900)
    ledger.hold("a", ["ended"], 0)
    ledger.hold("a", ["waits", "ended", "unknown"], now + 60, add=False)
    assert [ledger.held("a", now + later, 9, True) for later in (0, 61)] == [["waits"], []]
