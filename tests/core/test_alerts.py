"""What Sentry is told of jobs that wait."""

import uuid

import pytest
import sentry_sdk
from helpers import Flaky, outcomes, scripted, tag
from simulation import Service

from frequent_failure import Upstream, retry_on, transient
from frequent_failure._cli.upstreams import hold
from frequent_failure._settings import settings
from frequent_failure.runners import report_expired


def outage(runner, upstream, *args, seconds=40):
    job = transient(Flaky, upstream=upstream)(service := Service())
    for _ in range(8):
        runner.send(job, *args)
    runner.work(seconds)
    return job, service


def test_a_second_outage_has_its_own_alert_at_its_own_time(runner, ledger, failures):
    for alerts in range(2):
        _, service = outage(runner, Upstream("a", alert_after=30), seconds=29)
        assert len(failures.events) == alerts
        runner.work(10)
        assert len(failures.events) == alerts + 1
        service.fails = lambda: False
        runner.work(15)


def test_so_has_a_second_job_that_waits_alone(runner, ledger, failures):
    for alerts in 1, 2:
        runner.send(transient(Flaky, upstream=Upstream("a", alert_after=30))(service := Service()))
        runner.work(60)
        service.fails = lambda: False
        runner.work(60)
        assert (len(failures.events), len(runner.done)) == (alerts, alerts)


def test_an_alert_that_the_sdk_dropped_is_tried_again(runner, ledger, failures):
    with sentry_sdk.isolation_scope() as scope:
        scope.add_event_processor(lambda event, hint: None)
        outage(runner, Upstream("a", alert_after=10))
    assert failures.events == []
    runner.work(20)
    assert outcomes(failures.events) == ["upstream_down"]


def test_alert_after_none_holds_jobs_and_tells_nobody(runner, ledger, failures):
    outage(runner, Upstream("a", alert_after=None), seconds=0)
    runner.send(transient(Flaky, upstream=Upstream("b", alert_after=None))(Service()))
    runner.work(700)
    assert (failures.events, runner.dead) == ([], [])


def test_names_from_one_function_share_an_issue_and_are_thinned(runner, ledger, failures):
    for host in range(14):
        outage(runner, Upstream(lambda host: f"host{host}", alert_after=10), host, seconds=0)
    outage(runner, Upstream(lambda shop: shop, alert_after=60), "shop", seconds=100)
    issues = [event["fingerprint"][2] for event in failures.events]
    assert [issue.rpartition(".")[2] for issue in issues] == ["<lambda>(host)"] * 10 + [
        "<lambda>(shop)"
    ]
    assert len({tag(event, "upstream") for event in failures.events}) == 11


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (lambda: Upstream(" Pay ", alert_after=10), "pay"),
        (lambda: Upstream(lambda: "pay", alert_after=10), "pay"),
        (lambda: 42, "42"),
        (lambda: uuid.UUID(int=1), str(uuid.UUID(int=1))),
    ],
)
def test_a_function_may_give_an_upstream_or_an_id(runner, ledger, failures, given, name):
    outage(runner, given, seconds=40 if name == "pay" else 320)
    assert ([tag(event, "upstream") for event in failures.events], runner.dead) == ([name], [])


@pytest.mark.parametrize("given", [object(), ("host", 80), True, print])
def test_anything_else_is_said_to_be_no_name(failures, caplog, given):
    assert transient(upstream=lambda: given)(scripted("done"))() == "done"
    assert f"returned a {type(given).__name__}, so this call has no upstream" in caplog.text


def expire(job, count=11):
    for number in range(count):
        report_expired("tick", 0, f"tick{number}", job, (), {})


def test_jobs_that_expire_are_counted_and_bring_the_one_alert_forward(runner, ledger, failures):
    expire(outage(runner, "a")[0])
    assert outcomes(failures.events) == ["upstream_down"]
    runner.work(600)
    [tally] = (each for each in settings.ledger.shared.read(0) if each.job == "tick")
    assert (len(failures.events), tally.gave_up) == (1, 11)


def test_so_do_ticks_that_come_too_seldom_to_bring_it_down(runner, ledger, failures):
    job = transient(Flaky, upstream="a")(Service())
    for number in range(3):
        runner.send(job)
        runner.work(0.5)
        runner.queue.clear()
        report_expired("tick", 1, str(number), job, (), {})
        runner.work(120)
    assert outcomes(failures.events) == ["upstream_down"]


@pytest.mark.parametrize("why", ["up", "no alert", "held by hand"])
def test_with_no_alert_to_stand_for_them_each_is_reported(runner, ledger, failures, why):
    upstream = Upstream("a", alert_after=None if why == "no alert" else 300)
    job, _ = outage(runner, upstream, seconds=0 if why == "up" else 40)
    if why == "held by hand":
        hold(settings.ledger.shared, "a", 60)
        runner.now += 1
    expire(job, 3)
    assert outcomes(failures.events) == ["gave_up"] * 3


def test_a_lone_jobs_first_alert_counts_that_job(failures):
    worker = failures.worker()
    worker.enqueue(retry_on(Flaky, attempts=2, wait=400, upstream="a")(scripted(Flaky)))
    worker.run(500)
    assert [event["contexts"]["frequent_failure"]["waiting"] for event in failures.events] == [1]
