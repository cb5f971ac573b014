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
from frequent_failure.runners import Run, Waker, supervise


class Again(Exception):
    pass


class Runner(Waker):
    """One worker, with a budget of three runs. Each run takes a hundredth of a second."""

    def __init__(self, schedule=None):
        super().__init__(schedule)
        self.now, self.queue, self.ids, self.ticked = 1e9, [], itertools.count(), 0
        self.done, self.dead, self.taken, self.busy, self.waits = [], [], 0, 0, []

    def send(self, job, *args, delay=0):
        heapq.heappush(self.queue, (self.now + delay, next(self.ids), 1, job, args))

    def wake(self, jobs):
        places = [n for n, (due, id, *_) in enumerate(self.queue) if str(id) in jobs]
        for place in places:
            self.queue[place] = (self.now, *self.queue[place][1:])
        heapq.heapify(self.queue)
        return len(places)

    def work(self, seconds):
        end = self.now + seconds
        while self.queue and self.now < end:
            if self.now >= self.ticked + self.interval:
                self.ticked = self.now
                self.tick()
            if self.queue[0][0] > self.now:
                self.now = min(self.queue[0][0], self.ticked + self.interval, end)
                continue
            self.now, self.busy, self.taken = self.now + 0.01, self.busy + 0.01, self.taken + 1
            self._run(*heapq.heappop(self.queue)[1:])
        self.now = max(self.now, end)

    def _run(self, number, run, job, args):
        def again(wait, run):
            heapq.heappush(self.queue, (self.now + wait, number, run, job, args))
            return Again()

        runner = self

        class Message(Run):
            can_wake = True

            def count(self):
                return run

            def leave(self, error, ask):
                return again(1, run + 1) if run < 3 else None

            def postpone(self, error, wait):
                runner.waits.append(wait)
                if self.held_for:
                    runner.add(self.held_for, self.id, runner.now + wait)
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


@pytest.fixture(params=[None, "a schedule"], ids=["in memory", "shared"])
def ledger(request, runner, tmp_path):
    """Jobs are woken only where there is one."""
    configure(ledger=f"sqlite:///{tmp_path}/ledger.db")
    runner.__init__(request.param)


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
    runner.work(3800)  # probes are up to two minutes apart by now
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


def test_only_the_probes_are_woken_and_all_come_back_soon(runner, ledger, failures):
    job = transient(Flaky, upstream=Upstream("a b", alert_after=20))(service := Service())
    for _ in range(600):
        runner.send(job)
    runner.work(30)
    runs, calls = runner.taken, service.calls
    runner.work(30)
    assert runner.taken - runs == service.calls - calls == pytest.approx(6, abs=1)
    service.fails = lambda: False
    runner.work(15)
    assert (len(runner.done), outcomes(failures.events)) == (600, ["upstream_down"])
    runner.now += 61
    assert settings.ledger.shared.upstream("a b", runner.now)[1] == 0


def test_a_long_wait_holds_no_job_past_hold_for(runner, ledger):
    for _ in range(20):
        runner.send(transient(Flaky, upstream=Upstream("a", hold_for=60))(Service()))
    runner.work(59)
    assert runner.dead == []
    runner.work(10)
    assert len(runner.dead) == 20


def held(runner, jobs=100):
    job = transient(Flaky, upstream="a")(service := Service())
    for _ in range(jobs):
        runner.send(job)
    runner.work(20)
    return service


def test_jobs_that_were_deleted_keep_nothing_down(runner, ledger):
    held(runner).fails = lambda: False
    runner.queue = sorted(runner.queue)[:10]
    runner.work(12)
    assert len(runner.done) == 10


def test_a_fleet_wakes_one_probe_at_a_time(runner, ledger):
    held(runner)
    runner.now += 6
    for _ in range(20):
        runner.tick()
    assert sum(due <= runner.now for due, *_ in runner.queue) == 1


@pytest.mark.parametrize("broken", ["ledger", "waker"])
def test_if_waking_fails_jobs_are_late_and_none_is_lost(runner, ledger, monkeypatch, broken):
    held(runner).fails = lambda: False
    owner, name = (runner, "wake") if broken == "waker" else (settings.ledger.shared, "upstream")
    monkeypatch.setattr(owner, name, scripted(OSError))
    runner.work(800)
    assert runner.done == []
    runner.work(120)
    assert (len(runner.done), runner.dead) == (100, [])


def test_a_relapse_costs_few_runs(runner, ledger):
    service = held(runner, 1000)
    service.fails, calls, runs = lambda: service.calls != calls + 1, service.calls, runner.taken
    runner.work(15)
    assert (len(runner.done), runner.taken - runs < 100) == (1, True)


@given(
    *(st.floats(0, 1e6), st.floats(0, 1e4), st.integers(0, 10**7), st.booleans(), st.floats(0, 1))
)
def test_no_wait_passes_fifteen_minutes(age, pause, waiting, has_gate, chance):
    health = Health(down_since=1e9 - age, limited_until=1e9 + pause)
    assert 0 <= health.short_wait(1e9, waiting, has_gate, chance) <= 900
    assert 0 < health.long_wait(1e9, pause) <= 900


def test_a_job_with_one_attempt_waits_before_its_run_and_never_after(runner, ledger):
    calls = Counter()

    @retry_on(Flaky, attempts=1, upstream="a")
    def charge(order):
        calls[order] += 1
        if runner.now < 1e9 + 60:
            raise Flaky

    for order in range(100):
        runner.send(charge, order)
    runner.work(90)
    assert (len(calls), set(calls.values()), len(runner.done) > 75) == (100, {1}, True)


def test_a_helpers_rule_postpones_no_job_that_has_none(runner):
    helper = transient(Flaky, upstream="a")(service := Service())
    for _ in range(20):
        runner.send(lambda: helper())
    runner.work(60)
    assert (service.calls, len(runner.dead), runner.waits) == (60, 20, [])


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


def job_that_calls(helper):
    @transient(Flaky)
    def job():
        helper()

    return job


def test_a_helper_is_never_skipped_but_its_job_is_postponed(runner, failures):
    helper = retry_on(Flaky, attempts=2, upstream="a")(service := Service())
    for _ in range(6):
        runner.send(job_that_calls(helper))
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
        runner.send(job_that_calls(helper))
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


def test_a_success_that_the_ledger_missed_leaves_nothing_down(runner, ledger, monkeypatch):
    held(runner).fails = lambda: False
    with monkeypatch.context() as patch:
        patch.setattr(settings.ledger.shared, "swap", scripted(OSError))
        runner.work(8)
    runner.work(45)
    assert len(runner.done) == 100


def test_a_ledger_that_has_forgotten_the_outage_lets_jobs_run(runner, ledger, monkeypatch):
    held(runner).fails = lambda: False
    monkeypatch.setattr(settings.ledger.shared, "upstream", lambda name, now: (None, 0))
    runner.work(5)
    assert len(runner.done) == 100


def test_a_job_whose_ledger_its_waker_does_not_read_comes_back_by_itself(runner, tmp_path):
    configure(ledger=f"sqlite:///{tmp_path}/named-in-the-child.db")
    held(runner)
    assert max(runner.waits) < 10
