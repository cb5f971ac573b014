"""Outages, on a simulated runner and a fake clock."""

import functools
import random
from collections import Counter

import pytest
from helpers import Flaky, captured, chain, outcomes, scripted, tag
from simulation import START, Service, answer

from frequent_failure import (
    Upstream,
    attempt,
    configure,
    discard_on,
    http_status,
    not_sent,
    retry_on,
    transient,
    upstreams,
)
from frequent_failure._cli.upstreams import hold
from frequent_failure._ledger.ledger import MAX_UPSTREAMS
from frequent_failure._settings import settings
from frequent_failure._upstreams.call import UpstreamCall
from frequent_failure._upstreams.circuit import CircuitState
from frequent_failure._upstreams.shared import circuits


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
        ["simulation.Service"],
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
    job = retry_on(Flaky, attempts=30, upstream="a")(Service(lambda is_poison: is_poison))
    runner.send(job, True)
    for seconds in 60, 70:
        runner.send(job, False, delay=seconds)
    runner.work(120)
    assert (runner.dead, runner.done, runner.held) == ([0], [1, 2], set())


@pytest.mark.parametrize("then", ["report", "discard"])
def test_a_job_alone_is_held_until_hold_for_and_alerted_once(runner, ledger, failures, then):
    service, upstream = Service(), Upstream("a", hold_for=3000)
    runner.send(retry_on(Flaky, attempts=2, then=then, upstream=upstream)(service))
    runner.work(300)
    assert failures.events == []
    runner.work(2700)
    assert (runner.ended, outcomes(failures.events)) == ({}, ["upstream_down"])
    runner.work(910)
    assert (list(runner.ended), service.calls < 30) == ([0], True)
    assert outcomes(failures.events)[1:] == ["gave_up"] * (then == "report")


def test_it_keeps_its_own_wait_past_its_attempts(runner, ledger):
    runner.send(retry_on(Flaky, attempts=2, wait=20, upstream="a")(Service()))
    runner.work(70)
    assert min(runner.waits) >= 20


def test_a_job_inherits_nothing_from_one_that_had_its_id(runner, ledger, failures):
    rule = retry_on(Flaky, attempts=2, wait=1, upstream=Upstream("a", alert_after=15, hold_for=25))
    for _ in range(3):
        runner.send(rule(scripted(Flaky(), Flaky(), "done")), id=7)
        runner.work(20)
    assert (runner.done, failures.events) == ([7] * 3, [])


@pytest.mark.parametrize("failures_before", [1, 99], ids=["healed", "died"])
def test_nor_is_it_judged_by_what_got_through_in_that_ones_time(runner, ledger, failures_before):
    service = Service(lambda fails: fails and fails.pop())
    job = retry_on(Flaky, attempts=3, wait=1, upstream="a")(service)
    runner.send(retry_on(Flaky, attempts=2, wait=1000, upstream="a")(service), [True])
    runner.send(job, [True] * failures_before, id=99)
    for _ in range(40):
        runner.send(job, [], delay=1.5)
    runner.work(60)
    runner.dead.clear()
    runner.send(job, [True] * 5, id=99)
    runner.work(60)
    assert (runner.dead, runner.done[-1]) == ([], 99)


def test_a_call_that_works_is_no_success_if_its_job_then_fails(runner, ledger, failures):
    service = Service(lambda step: step == "write" and runner.now < START + 30)
    call = transient(Flaky, upstream=Upstream("a", alert_after=20))(service)
    job = retry_on(Flaky, attempts=3, wait=1)(lambda: [*map(call, ["read"] * 3 + ["write"])])
    for number in range(60):
        runner.send(job, delay=number / 2)
    runner.work(200)
    assert (len(runner.done), outcomes(failures.events)) == (60, ["upstream_down"])


def test_so_a_poison_job_dies_though_its_first_call_works(runner, ledger, failures):
    call = transient(Flaky, upstream="a")(Service(lambda page: page == "bad"))
    job = retry_on(Flaky, attempts=3, wait=1)(lambda *pages: [*map(call, pages)])
    runner.send(job, "good", "bad")
    for number in range(20):
        runner.send(job, "good", delay=number / 4)
    runner.work(5)
    assert (runner.dead, outcomes(failures.events)) == ([0], ["gave_up"])


def test_a_function_that_has_not_failed_goes_on_when_a_hold_ends(runner, ledger):
    held(runner)
    hold(settings.ledger.shared, "a", 5)
    for _ in range(50):
        runner.send(transient(upstream="a")(lambda: None), delay=1)
    runner.work(8)
    assert len(runner.done) == 50


def test_one_success_is_no_evidence_against_a_job(runner, ledger):
    job = transient(Flaky, upstream="a")(Service(lambda is_poison: is_poison))
    runner.send(job, True)
    runner.send(job, False, delay=0.5)
    runner.work(600)
    assert runner.dead == []


def test_a_job_is_judged_by_another_function_only_if_its_own_has_no_other(runner, ledger):
    def broken():
        raise Flaky

    def alone():
        raise Flaky

    for function in broken, broken, alone:
        runner.send(transient(Flaky, upstream="a")(function))
    for tenths in range(200):
        runner.send(transient(Flaky, upstream="a")(scripted("done")), delay=tenths / 10)
    runner.work(60)
    assert runner.dead == [2]


def test_a_process_that_remembers_nothing_spares_no_job(runner):
    runner.processes = 0
    runner.send(transient(Flaky, upstream="a")(service := Service()))
    runner.work(60)
    assert (runner.dead, service.calls) == ([0], 3)


def test_nor_do_several_keep_it_down(runner):
    job = transient(Flaky, upstream="a")(Service(lambda is_poison: is_poison))
    for _ in range(8):
        runner.send(job, True)
    runner.work(30)
    runner.send(job, False)
    runner.work(30)
    assert runner.done == [8]


def test_one_that_fails_three_calls_in_ten_keeps_its_throughput(runner, failures):
    job = transient(Flaky, upstream="a")(service := Service(lambda: random.random() < 0.3))
    for _ in range(2000):
        runner.send(job)
    runner.work(600)
    assert runner.taken == service.calls  # none was ever skipped
    assert len(runner.done) >= 1998  # with no upstream named, about 54 die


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


def test_a_retry_after_that_most_get_holds_all_and_is_alerted(runner, ledger, failures):
    work = scripted(*[answer(429, 600, "pay.example")] * 5, "done")
    for _ in range(20):
        runner.send(retry_on(upstream="a")(work))
    runner.work(299)
    assert failures.events == []
    runner.work(300)
    [event] = failures.events
    assert (len(work.runs), tag(event, "host")) == (5, "pay.example")
    assert event["logentry"]["formatted"].endswith("16 jobs waiting: 429 from pay.example")
    runner.work(120)
    assert len(runner.done) == 20


def test_one_probes_retry_after_is_its_own_wait_and_nobody_elses(runner, ledger):
    calls = []

    @transient(upstream="a")
    def job(number):
        calls.append((number, runner.now))
        if runner.now < START + 30:
            raise answer(429, 100) if len(calls) == 7 else answer(503)

    for number in range(20):
        runner.send(job, number)
    runner.work(200)
    first, second = (at for number, at in calls if number == calls[6][0])
    assert (second - first >= 100, sorted(runner.ended.values())[-2] < 40) == (True, True)


def test_a_job_that_always_gets_one_still_ends(runner):
    upstream = Upstream("a", hold_for=60)
    runner.send(transient(upstream=upstream)(scripted(answer(429, 5))))
    runner.work(100)
    assert runner.dead == [0]


def test_there_is_no_probe_and_no_alert_while_a_person_holds_it(runner, ledger, failures):
    service = held(runner)
    hold(settings.ledger.shared, "a", 2000)
    runner.work(1)
    calls = service.calls
    runner.work(1990)
    assert (service.calls, failures.events) == (calls, [])
    runner.work(100)
    assert (service.calls > calls, outcomes(failures.events)) == (True, ["upstream_down"])


def test_probes_are_spread_over_the_jobs(runner, ledger):
    calls = Counter()
    job = transient(Flaky, upstream="a")(Service(lambda number: calls.update([number]) or True))
    for number in range(20):
        runner.send(job, number)
    runner.work(250)
    assert (len(calls), max(calls.values()) - min(calls.values())) == (20, 1)


def test_a_bug_says_nothing_of_the_upstream(runner, ledger, failures):
    work = scripted(*[Flaky] * 5, KeyError)
    for _ in range(50):
        runner.send(transient(Flaky, upstream="a")(work))
    runner.work(20)
    assert len(work.runs) < 15


def test_waits_that_no_waker_ends_have_jitter(runner):
    held(runner, 20)
    assert len(set(runner.waits)) == len(runner.waits) > 20


def test_so_have_those_of_jobs_that_are_out_of_attempts(runner):
    held(runner, 4)
    assert len(set(runner.waits)) == len(runner.waits) > 8


def test_an_outage_that_nothing_waited_out_is_not_taken_for_the_next(runner, ledger, failures):
    held(runner)
    runner.queue = []
    runner.work(7 * 86400)
    held(runner)
    assert (runner.dead, failures.events) == ([], [])


def test_a_helpers_failure_is_not_blamed_on_its_callers_upstream(runner, ledger, failures):
    locate = transient(Flaky, upstream="geo")(Service())
    for _ in range(20):
        runner.send(transient(Flaky, upstream="payments")(lambda: locate()))
    runner.work(400)
    assert ([tag(event, "upstream") for event in failures.events], runner.dead) == (["geo"], [])
    assert [(each.name, each.state) for each in upstreams()] == [
        ("geo", "down"),
        ("payments", "up"),
    ]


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
    assert (len(circuits), max(map(len, circuits))) == (MAX_UPSTREAMS, 200)


def test_two_rules_that_name_one_upstream_share_its_probe(runner):
    job = retry_on(KeyError, upstream="a")(transient(Flaky, upstream="a")(service := Service()))
    for _ in range(10):
        runner.send(job)
    runner.work(10)
    service.fails = lambda: False
    runner.work(20)
    assert len(runner.done) == 10


def test_a_skip_that_a_decorator_captures_and_swallows_is_reported_once(runner, ledger, failures):
    hold(settings.ledger.shared, "a", 60)
    inner = transient(Flaky, upstream="a")(Service())
    runner.send(functools.wraps(inner)(lambda: captured(inner)))
    runner.work(1)
    assert outcomes(failures.events) == ["gave_up"]


def test_a_predicate_is_asked_once_about_an_error_that_it_rejects(failures):
    when = scripted(False)
    captured(transient(Flaky, when=when, upstream="a")(scripted(Flaky)))
    assert len(when.runs) == 1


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
    work = scripted(answer(503, 600))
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


def test_a_batch_of_poison_jobs_dies_once_most_others_get_through(runner, ledger):
    job = transient(Flaky, upstream="a")(Service(lambda is_poison: is_poison))
    for _ in range(30):
        runner.send(job, True)
    for seconds in range(5, 1005, 2):
        runner.send(job, False, delay=seconds)
    runner.work(1200)
    assert (len(runner.dead), len(runner.done)) == (30, 500)


def test_a_success_that_the_ledger_missed_leaves_nothing_down(runner, ledger, monkeypatch):
    held(runner).fails = lambda: False
    with monkeypatch.context() as patch:
        patch.setattr(settings.ledger.shared, "swap", scripted(OSError))
        runner.work(8)
    runner.work(45)
    assert len(runner.done) == 100


def test_a_ledger_that_has_forgotten_the_outage_lets_jobs_run(runner, ledger):
    held(runner).fails = lambda: False
    settings.ledger.shared._write(lambda db: db.execute("DELETE FROM upstreams"))
    runner.work(5)
    assert len(runner.done) == 100


def test_a_job_whose_ledger_its_waker_does_not_read_comes_back_by_itself(runner, tmp_path):
    configure(ledger=f"sqlite:///{tmp_path}/named-in-the-child.db")
    held(runner)
    assert max(runner.waits) < 10


def test_a_job_that_must_not_repeat_waits_out_refusals_and_is_acted_on_once(runner, failures):
    acted = Counter()

    @retry_on(not_sent, upstream="payments")
    def charge(order):
        if runner.now < START + 600:
            raise ConnectionRefusedError
        acted[order] += 1

    for order in range(50):
        runner.send(charge, order)
    runner.work(900)
    assert (runner.dead, acted) == ([], Counter(range(50)))


@pytest.mark.parametrize(
    ("rule", "is_seen"),
    [
        (retry_on(not_sent, upstream="payments"), True),
        (retry_on(not_sent, unless=TimeoutError, upstream="payments"), False),
        (retry_on(http_status(429), upstream="payments"), False),
    ],
)
def test_the_timeouts_that_it_does_not_list_count_towards_an_outage(
    runner, failures, rule, is_seen
):
    acted = Counter()

    @rule
    def charge(order):
        acted[order] += 1
        if runner.now < START + 400:
            raise TimeoutError

    for order in range(200):
        runner.send(charge, order)
    runner.work(900)
    assert acted == Counter(range(200))
    assert len(runner.dead) < 70 if is_seen else len(runner.dead) == 200  # each probe is lost
    assert outcomes(failures.events) == ["upstream_down"] * is_seen


def test_two_copies_that_are_spared_at_once_agree_on_since_when(failures, monkeypatch):
    use, state = UpstreamCall(Upstream("a"), "a", "job"), CircuitState()
    bump, others = settings.ledger.bump, [START]

    def after_the_other_copy(windows, by):
        if by > 0 and others:
            bump(windows, others.pop())
        return bump(windows, by)

    monkeypatch.setattr(settings.ledger, "bump", after_the_other_copy)
    assert [use._failing_since("id", state, START + 5) for _ in range(2)] == [START, START]
