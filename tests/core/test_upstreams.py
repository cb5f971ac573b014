"""Outages, on a simulated runner and a fake clock."""

import functools
import heapq
import itertools
import logging
import random
import time
from collections import Counter

import pytest
import requests
from helpers import Flaky, captured, chain, outcomes, scripted, tag
from hypothesis import given
from hypothesis import strategies as st

from frequent_failure import (
    Upstream,
    attempt,
    configure,
    discard_on,
    http_status,
    retry_on,
    transient,
)
from frequent_failure._report import upstreams
from frequent_failure._report.settings import settings
from frequent_failure._rules.outage import Health
from frequent_failure._storage.ledger import MAX_UPSTREAMS
from frequent_failure.runners import Run, supervise, wait_if_held


class Again(Exception):
    pass


class Runner:
    """One worker, with a budget of three runs. Each run takes a hundredth of a second, and
    putting back a job that has a ticket takes a tenth of that."""

    def __init__(self):
        self.now, self.queue, self.ids = 1e9, [], itertools.count()
        self.done, self.dead, self.taken, self.busy, self.tickets = [], [], 0, 0, {}

    def send(self, job, *args, delay=0):
        heapq.heappush(self.queue, (self.now + delay, next(self.ids), 1, job, args))

    def work(self, seconds):
        end = self.now + seconds
        while self.queue and max(self.queue[0][0], self.now) < end:
            due, number, *rest = heapq.heappop(self.queue)
            self.now, ticket = max(due, self.now), self.tickets.get(number)
            if wait := ticket and wait_if_held(ticket, str(number), 0.001):
                self.now, self.busy = self.now + 0.001, self.busy + 0.001
                heapq.heappush(self.queue, (self.now + wait, number, *rest))
            else:
                self.now, self.busy, self.taken = self.now + 0.01, self.busy + 0.01, self.taken + 1
                self.tickets.pop(number, None)
                self._run(number, *rest)
        self.now = max(self.now, end)

    def _run(self, number, run, job, args):
        def again(wait, run):
            heapq.heappush(self.queue, (self.now + wait, number, run, job, args))
            return Again()

        tickets = self.tickets

        class Message(Run):
            postpone_cost = property(lambda self: 0.001 if self.ticket else 0.01)

            def count(self):
                return run

            def leave(self, error, ask):
                return again(1, run + 1) if run < 3 else None

            def postpone(self, error, wait):
                tickets[number] = self.ticket
                return again(wait, run)

        try:
            supervise(job, lambda *_: Message(job, "job", str(number), args, {}))(*args)
            self.done.append(number)
        except Again:
            pass
        except Exception:
            self.dead.append(number)


@pytest.fixture
def runner(failures, monkeypatch, caplog):
    caplog.set_level(logging.ERROR)
    random.seed(0)
    runner = Runner()
    monkeypatch.setattr(time, "time", lambda: runner.now)
    return runner


@pytest.fixture
def ledger(runner, tmp_path):
    """Jobs get tickets only where there is one."""
    configure(ledger=f"sqlite:///{tmp_path}/ledger.db")
    upstreams.reset()  # the worker starts now, by the fake clock


class Service:
    def __init__(self, fails=lambda *args: True):
        self.fails, self.calls = fails, 0

    def __call__(self, *args):
        self.calls += 1
        if self.fails(*args):
            raise Flaky


def test_an_outage_kills_no_job_and_makes_one_event_an_hour(runner, failures):
    job = transient(Flaky, upstream="Payments ")(service := Service())
    for _ in range(100):
        runner.send(job)
    runner.work(290)
    assert (failures.events, service.calls < 70) == ([], True)
    runner.work(3700)
    service.fails = lambda: False
    runner.work(400)
    assert (len(runner.done), runner.dead) == (100, [])
    assert outcomes(failures.events) == ["upstream_down"] * 2
    event = failures.events[0]
    assert (event["fingerprint"][1:], chain(event)) == (["upstream", "payments"], ["Flaky"])
    assert event["exception"]["values"][0]["value"].startswith("[payments has been down for 0:05")
    facts = event["contexts"]["frequent_failure"]
    assert (facts["waiting"], facts["jobs"], tag(event, "upstream")) == (
        100,
        [f"{__name__}.Service"],
        "payments",
    )
    recovered = [(d.upstream, d.count) for d in failures.decisions if d.outcome == "recovered"]
    assert recovered == [("payments", 100)]


def test_after_hold_for_jobs_spend_their_own_budget(runner, failures):
    job = transient(Flaky, upstream=Upstream("a", hold_for=60))(Service())
    for _ in range(8):
        runner.send(job)
    runner.work(59)
    assert runner.dead == []
    runner.work(30)
    assert (len(runner.dead), outcomes(failures.events)) == (8, ["gave_up"] * 8)


def test_one_poison_job_never_brings_it_down(runner, failures):
    runner.send(retry_on(Flaky, attempts=30, upstream="a")(Service()))
    runner.work(60)
    assert (runner.dead, "postponed" in {d.outcome for d in failures.decisions}) == ([0], False)


def test_nor_do_several_keep_it_down(runner):
    job = transient(Flaky, upstream="a")(Service(lambda is_poison: is_poison))
    for _ in range(8):
        runner.send(job, True)
    runner.work(30)
    runner.send(job, False)
    runner.work(30)
    assert runner.done == [8]


def test_one_that_fails_three_calls_in_ten_keeps_its_throughput(runner, failures):
    job = transient(Flaky, upstream="a")(Service(lambda: random.random() < 0.3))
    for _ in range(2000):
        runner.send(job)
    runner.work(600)
    assert Counter(decision.outcome for decision in failures.decisions)["postponed"] < 40


@pytest.mark.parametrize("jobs", [100, 1000])
def test_putting_jobs_back_takes_under_a_fifth_of_a_worker(runner, jobs):
    job = transient(Flaky, upstream="a")(Service())
    for _ in range(jobs):
        runner.send(job)
    runner.work(60)
    before = runner.busy
    runner.work(120)
    assert 0 < runner.busy - before < 120 / 5


def test_with_tickets_only_the_probes_are_run_and_all_come_back_soon(runner, ledger, failures):
    job = transient(Flaky, upstream=Upstream("a b", alert_after=20))(service := Service())
    for _ in range(600):
        runner.send(job)
    runner.work(30)
    runs, calls, busy = runner.taken, service.calls, runner.busy
    runner.work(30)
    assert runner.taken - runs == service.calls - calls == pytest.approx(6, abs=1)
    assert runner.busy - busy < 30 / 5
    service.fails = lambda: False
    runner.work(15)
    assert (len(runner.done), outcomes(failures.events)) == (600, ["upstream_down"])


def test_a_ticket_holds_no_job_past_hold_for(runner, ledger):
    for _ in range(20):
        runner.send(transient(Flaky, upstream=Upstream("a", hold_for=60))(Service()))
    runner.work(59)
    assert (runner.dead, all(runner.tickets.values())) == ([], True)
    runner.work(10)
    assert len(runner.dead) == 20


def test_a_probe_that_is_let_by_and_lost_keeps_nothing_down(runner, ledger):
    job = transient(Flaky, upstream="a")(service := Service())
    for _ in range(20):
        runner.send(job)
    runner.work(10)
    runner.now += 5
    ticket = runner.tickets[19]
    assert [wait_if_held(ticket, lost, 0.001) > 0 for lost in "xy"] == [False, True]
    service.fails = lambda: False
    runner.work(6)
    assert len(runner.done) == 20


def held_with_tickets(runner, name=lambda: "a"):
    service = Service(lambda: name() == "a")
    for _ in range(100):
        runner.send(transient(Flaky, upstream=name)(service))
    runner.work(20)
    return service


@pytest.mark.parametrize(("restarts", "seconds"), [(True, 5), (False, 650)])
def test_a_ticket_does_not_outlive_the_name_that_it_was_given(runner, ledger, restarts, seconds):
    names = ["a"]
    held_with_tickets(runner, lambda: names[-1])
    settings.ledger.shared.swap("a", *held_by_hand(runner))
    runner.work(1)
    names.append("b")
    if restarts:
        upstreams.reset()
    runner.work(seconds)
    assert len(runner.done) == 100


def held_by_hand(runner):
    text = settings.ledger.shared.upstream("a", runner.now)[0]
    return text, Health.loads(text)._replace(held_until=runner.now + 86400).dumps()


def test_with_a_ledger_that_breaks_tickets_hold_nothing(runner, ledger, monkeypatch):
    held_with_tickets(runner)
    ticket = runner.tickets[99]
    monkeypatch.setattr(settings.ledger.shared, "upstream", scripted(OSError))
    runner.work(5)
    assert [wait_if_held(ticket, job, 0.001) for job in "xyz"] == [0, 0, 0]
    assert (any(runner.tickets.values()), runner.dead) == (False, [])


def test_a_slow_ledger_makes_the_waits_longer(runner, ledger, monkeypatch):
    held_with_tickets(runner)
    hold, writes = settings.ledger.shared.hold, []

    def slowly(*args):
        runner.now += 0.1
        writes.append(runner.now)
        return hold(*args)

    monkeypatch.setattr(settings.ledger.shared, "hold", slowly)
    runner.work(200)
    assert len(writes) * 0.1 < 200 / 5


def answer(status, **headers):
    response = requests.Response()
    response.status_code, response.headers = status, headers
    return requests.HTTPError(response=response)


def test_retry_after_holds_every_job_at_once_with_no_alert(runner, failures):
    work = scripted(answer(429, **{"retry-after": "600"}), "done")
    for _ in range(20):
        runner.send(transient(upstream="a")(work))
    runner.work(599)
    assert len(work.runs) == 1
    runner.work(10)
    assert (len(runner.done), failures.events) == (20, [])
    assert {decision.outcome for decision in failures.decisions} == {"postponed"}


def test_a_job_that_always_gets_one_still_ends(runner):
    runner.send(transient(upstream="a")(scripted(answer(429, **{"retry-after": "5"}))))
    runner.work(60)
    assert runner.dead == [0]


def test_an_answer_that_is_discarded_shows_that_it_is_up(runner):
    work = scripted(*[answer(503)] * 5, answer(404))
    for _ in range(20):
        runner.send(discard_on(http_status(404))(transient(upstream="a")(work)))
    runner.work(10)
    assert len(runner.done) == 20


def test_a_helper_is_never_skipped_but_its_job_is_postponed(runner, failures):
    helper = retry_on(Flaky, attempts=2, upstream="a")(service := Service())
    for _ in range(6):
        runner.send(lambda: helper())
    runner.work(20)
    runs = runner.taken
    assert (service.calls, runner.dead, failures.events) == (2 * runs, [], [])


def test_a_plain_call_is_never_skipped_and_counts(runner):
    job = transient(Flaky, upstream="a", report_after=None)(service := Service())
    for customer in range(8):
        with attempt(1, of=2):
            captured(job, customer)
    runner.send(job)
    runner.work(0.5)
    assert service.calls == 8


def test_each_name_that_a_function_gives_is_its_own(runner):
    job = transient(Flaky, upstream=lambda host: host)(Service(lambda host: host == "down"))
    for host in ["down"] * 8 + ["up", None]:
        runner.send(job, host)
    runner.work(0.5)
    assert runner.done == [8, 9]


def test_names_are_bounded_and_a_function_that_raises_costs_only_the_holding(runner):
    job = transient(upstream=lambda name: f"{1 / name}{'x' * 500}")(scripted("done"))
    assert {job(name) for name in range(MAX_UPSTREAMS + 10)} == {"done"}
    assert (len(upstreams._trackers), max(map(len, upstreams._trackers))) == (MAX_UPSTREAMS, 200)


steps = st.tuples(
    st.sampled_from(["fail"] * 4 + ["succeed", "probe", "probe", "alert"]),
    st.sampled_from("abcdefg"),
    st.sampled_from([0, 0.5, 3, 100, 4000]),
)


@given(st.lists(steps, max_size=60))
def test_any_history_keeps_the_rules(history):
    health, now, failing, probes, alerts = Health(), 1e9, set(), [], []
    for step, call, seconds in history:
        before, now = health, now + seconds
        if step == "fail":
            health = health.failed(now, call, "job", "503", last_success=0)
            failing |= {call} - set(health.suspects)
        elif step == "succeed":
            health, failing, probes, alerts = health.succeeded(now, 0), set(), [], []
        elif step == "probe":
            health = health.probed(now, call)
            probes += [now] * (health != before)
            assert health != before or not health.down_since or seconds < 120
        else:
            health = health.alerted(now, 300)
            alerts += [now] * (health != before)
        assert bool(health.down_since) == (len(failing) >= 5)
        assert all(later - one >= 1 for one, later in itertools.pairwise(probes))
        assert all(later - one >= 3600 for one, later in itertools.pairwise(alerts))
        assert all(alert >= health.down_since + 300 for alert in alerts)
        assert Health.loads(health.dumps()) == health


def test_two_rules_that_name_one_upstream_share_its_probe(runner):
    job = retry_on(KeyError, upstream="a")(transient(Flaky, upstream="a")(service := Service()))
    for _ in range(10):
        runner.send(job)
    runner.work(10)
    service.fails = lambda: False
    runner.work(20)
    assert len(runner.done) == 10


@pytest.mark.parametrize("swallows", [False, True])
def test_a_decorator_sees_a_skip_as_a_failure(runner, failures, swallows):
    inner, cleaned = transient(Exception, upstream="a")(Service()), []

    @functools.wraps(inner)
    def job():
        try:
            inner()
        except Exception:
            cleaned.append(True)
            if not swallows:
                raise

    for _ in range(7):
        runner.send(job)
    runner.work(0.5)
    assert (len(cleaned), outcomes(failures.events)) == (7, ["gave_up"] * 2 * swallows)


def test_retry_after_holds_nothing_past_hold_for(runner):
    work = scripted(answer(503, **{"retry-after": "600"}))
    for _ in range(30):
        runner.send(transient(upstream=Upstream("a", hold_for=3600))(work))
    runner.work(3 * 3600)
    assert len(runner.dead) == 30


def test_a_job_that_cannot_be_skipped_backs_off(runner):
    helper = transient(Flaky, upstream="a")(service := Service())
    for _ in range(20):
        runner.send(lambda: helper())
    runner.work(600)
    assert (service.calls < 20 * 15, runner.dead) == (True, [])


def test_a_batch_of_poison_jobs_dies_once_others_succeed(runner):
    job = transient(Flaky, upstream="a")(Service(lambda is_poison: is_poison))
    for _ in range(30):
        runner.send(job, True)
    for minutes in range(1, 20):
        runner.send(job, False, delay=minutes * 60)
    runner.work(1200)
    assert (len(runner.dead), len(runner.done)) == (30, 19)
