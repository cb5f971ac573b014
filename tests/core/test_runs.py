"""What the core asks of an adapter, and records. Real workers show the same, but slowly."""

import functools
import logging
import pickle

import pytest
import sentry_sdk
from helpers import (
    Flaky,
    Gone,
    both_kinds,
    call,
    calls,
    captured,
    chain,
    decided,
    in_between,
    outcomes,
    scripted,
    tag,
    wrapper_of,
)

from frequent_failure import (
    Upstream,
    attempt,
    configure,
    discard_on,
    no_default,
    not_sent,
    retry_on,
    transient,
)
from frequent_failure._ledger import open_ledger
from frequent_failure.runners import Defaults, Run, Supervision, register_control_flow, supervise


class TooSlow(Exception):
    pass


class Again(Exception):
    """The job's own request for a retry."""


register_control_flow(Again)


class Scripted(Run):
    """Its budget is three runs, and it notes what it is asked to do."""

    number, refuses = 1, False

    def count(self):
        return self.number

    def will_rerun(self, error):
        return self.number < 3

    def leave(self, error, ask):
        return self.asked("leave", error, ask) if self.will_rerun(error) else None

    def retry(self, error, wait, queue):
        return self.asked("retry", error, wait, queue)

    def postpone(self, error, wait):
        return self.asked("postpone", error)

    def asked(self, what, error, *rest):
        self.request, self.error = (what, *rest), error
        if self.refuses:
            raise ConnectionError("the broker is down")
        return error

    def why_killed(self, error):
        return "it was too slow" if isinstance(error, TooSlow) else None

    def ran_out(self, error):
        return isinstance(error, Again)

    def integration_for(self, error):
        return None if isinstance(error, Gone) else "dedupe"


def run(function, *args, id="id", default=None, keywords=None, **facts):
    """Run it once, and give Sentry what it raises. Return the run."""
    this = Scripted(function, "job", id, args, keywords or {})
    vars(this).update(facts, defaults=Defaults(default), request=None)
    this.raised = captured(supervise(function, lambda *args, **kwargs: this), *args, **this.kwargs)
    return this


def why(event):
    return event["logentry"]["formatted"]


def asks_again(error):
    def job():
        try:
            raise error
        except Exception:
            raise Again  # noqa: B904  (as a task's own retry is raised)

    return job


@pytest.fixture
def counts(failures, tmp_path):
    """Gives what the ledger has of hidden, dead, discarded and reported failures."""
    configure(ledger=(url := f"sqlite:///{tmp_path}/ledger.db"))
    return lambda: [sum(each[n] for each in open_ledger(url).read(0)) for n in (2, 3, 4, 5)]


@both_kinds
@pytest.mark.parametrize("way", ["a run", "a direct call", "attempt", "an upstream"])
def test_arguments_reach_the_job(failures, is_async, way):
    def plain(a, *, b):
        return a, b

    async def awaited(a, *, b):
        return a, b

    job = transient(upstream="a" if way == "an upstream" else None)(awaited if is_async else plain)
    if way == "attempt":
        with attempt(1, of=2):
            assert call(job, 1, b=2) == (1, 2)
        return

    def start(a, *, b):
        return None if way == "a direct call" else Scripted(job, "job", "id", (a,), {"b": b})

    assert call(supervise(job, start), 1, b=2) == (1, 2)


def test_a_retry_has_the_rules_wait_and_queue(failures, caplog):
    this = run(retry_on(Flaky, wait=7, jitter=0, queue="slow")(scripted(Flaky)))
    assert (this.request, failures.decisions[0].retry_in) == (("retry", 7, "slow"), 7)
    assert "job[id] failed on attempt 1, next try in 7.0 s" in caplog.text


def test_the_callback_is_told_of_the_job(failures):
    told = scripted(None)
    run(retry_on(Flaky, on_give_up=told)(scripted(Flaky)), 1, keywords={"b": 2}, number=5)
    [(job, error)] = told.runs
    assert (job.id, job.args, job.kwargs, job.attempt) == ("id", (1,), {"b": 2}, 5)
    assert (type(error), why(failures.events[0])) == (Flaky, "job gave up after 5 attempts")


def test_a_default_transient_asks_for_nothing_and_shows_the_original(failures):
    this = run(scripted(Flaky), default=[discard_on(Gone), transient(Flaky)])
    assert (this.request, type(this.error), failures.events) == (("leave", False), Flaky, [])


@pytest.mark.parametrize(
    ("rule", "error"),
    [(no_default, Flaky), (retry_on(not_sent), Flaky), (transient(Gone), KeyError)],
)
def test_a_default_retry_leaves_out_what_it_must(failures, rule, error):
    this = run(rule(scripted(error)), default=retry_on(Flaky))
    assert (this.request, outcomes(failures.events)) == (None, [None])


@pytest.mark.parametrize(
    ("rules", "default", "budget"),
    [
        ([retry_on(attempts=7)], None, 7),
        ([transient()], None, 4),
        ([transient(), retry_on(Flaky, attempts=2)], None, 4),
        ([transient(), retry_on(Flaky, attempts=None)], None, None),
        ([], transient(), None),
        ([discard_on(Gone)], retry_on(attempts=9), 9),
    ],
)
def test_a_jobs_budget_is_the_most_that_its_rules_allow(rules, default, budget):
    job = scripted(None)
    for rule in rules:
        job = rule(job)
    assert Defaults(default).budget(job, 4) == budget


def test_a_jobs_queues_include_those_of_the_default():
    job = retry_on(Flaky, queue="own")(scripted(None))
    assert Defaults(retry_on(queue="other")).queues(job) == {"own", "other"}


def test_a_kill_is_quiet_while_the_runner_retries_and_then_reported_once(failures):
    job = transient(Flaky)(scripted(TooSlow))
    runs = [run(job, number=number) for number in (1, 2, 3)]
    assert decided(failures) == [("hidden", 1), ("hidden", 2), ("gave_up", 3)]
    assert ([type(each.raised) for each in runs], runs[0].request) == (
        [TooSlow] * 3,
        ("leave", False),
    )
    [event] = failures.events
    assert (chain(event), tag(event, "job")) == (["TooSlow", "JobKilledError"], "job")
    assert event["exception"]["values"][-1]["value"] == "the job was killed: it was too slow"


@pytest.mark.parametrize(
    ("rule", "number"), [(transient(report_after=2), 2), (discard_on(Gone), 10)]
)
def test_a_kill_makes_the_early_report_of_the_jobs_rule(failures, rule, number):
    run(rule(scripted(TooSlow)), number=number, will_rerun=lambda error: True)
    assert outcomes(failures.events) == ["still_failing"]


def test_a_kill_of_a_job_with_no_rule_is_left_alone(failures):
    assert (run(scripted(TooSlow)).request, outcomes(failures.events)) == (None, [None])


@pytest.mark.parametrize("error", [Flaky, TooSlow])
def test_a_retry_that_the_broker_refuses_is_reported(failures, error):
    run(transient(Flaky)(scripted(error)), refuses=True)
    [event] = failures.events
    assert why(event).endswith("could not be published (ConnectionError: the broker is down)")


def test_a_retry_that_is_lost_later_is_reported_once_and_no_longer_counts_as_hidden(
    failures, counts
):
    told, fault = scripted(None, is_async=True), ConnectionError("lost")
    this = run(retry_on(Flaky, on_give_up=told)(scripted(Flaky)))
    assert counts() == [1, 0, 0, 0]
    assert [this.retry_was_lost(fault), this.retry_was_lost(fault)] == [True, False]
    sentry_sdk.capture_exception(fault)  # as the runner then does
    [event] = failures.events
    assert why(event).startswith("job gave up after 1 attempt: its retry could not be published")
    assert (len(told.runs), counts()) == (1, [0, 1, 0, 1])


@pytest.mark.parametrize("default", [None, transient(Flaky)])
def test_a_job_that_asks_for_a_retry_and_has_none_left_is_reported(failures, default):
    job = asks_again(Flaky) if default else transient(Flaky)(asks_again(Flaky))
    run(job, default=default, number=3)
    assert (decided(failures), [chain(event) for event in failures.events]) == (
        [("gave_up", 3)],
        [["Flaky"]],
    )


@pytest.mark.parametrize(("error", "number"), [(Flaky, 1), (KeyError, 3)])
def test_but_not_while_it_has_some_nor_for_an_error_with_no_rule(failures, error, number):
    run(transient(Flaky)(asks_again(error)), number=number)
    assert failures.decisions == []


@pytest.mark.parametrize(("error", "expected"), [(Flaky, []), (TooSlow, []), (KeyError, [None])])
def test_what_a_job_captures_under_a_default_is_covered_by_its_retry(failures, error, expected):
    def job():
        raise captured(scripted(error))

    run(job, default=transient(Flaky))
    assert outcomes(failures.events) == expected


def test_what_a_job_captures_is_dropped_if_it_then_asks_for_a_retry(failures):
    @transient(Flaky)
    def job():
        raise Again from captured(scripted(Flaky))

    with pytest.raises(Again):
        supervise(job, lambda: Scripted(job, "job", "id", (), {}))()
    assert failures.events == []


@pytest.mark.parametrize(("number", "expected"), [(1, []), (3, ["gave_up"] * 2)])
def test_a_helper_that_gave_up_is_reported_only_if_its_job_will_not_run_again(
    failures, number, expected
):
    @transient(Gone)
    def job():
        with pytest.raises(Flaky):
            retry_on(Flaky, attempts=1)(scripted(Flaky))()
        raise Gone

    run(job, number=number)
    assert outcomes(failures.events) == expected


@pytest.mark.parametrize(("error", "is_ours"), [(Flaky, True), (TooSlow, True), (KeyError, False)])
def test_a_runner_with_hooks_can_ask_whose_error_it_is(failures, error, is_ours):
    job = transient(Flaky)(scripted(error))
    with Supervision(Scripted(job, "job", "id", (), {})) as supervision:
        with pytest.raises(error) as caught:
            job()
        assert (Supervision.current(), supervision.takes(caught.value)) == (supervision, is_ours)
    assert Supervision.current() is None


def test_a_postponement_spends_no_attempt_and_counts_as_hidden_only_if_the_job_ran(
    failures, counts, caplog
):
    caplog.set_level(logging.DEBUG, "frequent_failure")
    job = transient(Flaky, upstream=Upstream("a"))(work := scripted(Flaky))
    for id in "123456":
        run(job, id=id, number=2)
    assert decided(failures) == [("hidden", 2)] * 4 + [("postponed", 0)] * 2
    assert (len(work.runs), counts()) == (5, [5, 0, 0, 0])
    assert {(each.upstream, bool(each.retry_in)) for each in failures.decisions[4:]} == {
        ("a", True)
    }
    waits = [each.levelname for each in caplog.records if " for a, and spends no" in each.message]
    assert waits == ["WARNING", "DEBUG"]


def test_a_postponement_that_is_lost_later_is_reported(failures):
    job = transient(Flaky, upstream="a")(scripted(Flaky))
    [*_, held] = [run(job, id=id) for id in "123456"]
    held.retry_was_lost(None)
    assert [why(event) for event in failures.events] == ["job gave up waiting"]


def test_the_ledger_counts_each_outcome(failures, counts):
    job = discard_on(Gone)(transient(Flaky, report_after=2)(scripted(Gone, Flaky)))
    seen = [run(job, number=number) and counts() for number in (1, 1, 2, 3)]
    assert seen == [[0, 0, 1, 0], [1, 0, 1, 0], [1, 0, 1, 1], [1, 1, 1, 2]]


@pytest.mark.parametrize(
    ("rule", "error", "tags"),
    [
        (retry_on(Flaky), Flaky, ["hidden"]),
        (discard_on(Flaky), Flaky, ["hidden"]),
        (retry_on(Gone), Gone, []),
    ],
)
def test_a_preview_sends_what_the_sdk_would_have(failures, rule, error, tags):
    configure(preview=True)
    job = rule(scripted(error))
    this = Scripted(job, "job", "id", (), {})
    this.retry = lambda error, wait, queue: Again()  # a signal, which no integration reports
    this.discard = lambda error: Again()
    with pytest.raises(Again):
        supervise(job, lambda: this)()
    assert [tag(event, "preview") for event in failures.events] == tags


class Final(Flaky):
    non_retryable = True


@pytest.mark.parametrize(("rule", "expected"), [(retry_on, []), (discard_on, [("discarded", 1)])])
def test_an_error_that_refuses_retries_can_only_be_discarded(failures, rule, expected):
    run(rule(Flaky)(scripted(Final)))
    assert decided(failures) == expected


def test_a_dead_jobs_report_is_unhandled_and_has_its_id(failures):
    for error in (Flaky, TooSlow):
        run(transient(Flaky)(scripted(error)), number=3)
    last = [event["exception"]["values"][-1] for event in failures.events]
    assert [each["mechanism"]["handled"] for each in last] == [False, False]
    assert [decision.job_id for decision in failures.decisions] == ["id", "id"]


def test_an_early_report_tells_the_listener_of_the_wait(failures):
    run(retry_on(Flaky, wait=7, jitter=0, report_after=1)(scripted(Flaky)))
    [decision] = failures.decisions
    assert (decision.outcome, decision.retry_in, decision.reported) == ("still_failing", 7, True)


def test_a_helpers_report_after_holds_for_the_job_that_it_fails(failures):
    helper = transient(Flaky, report_after=2)(scripted(Flaky))
    run(lambda: helper(), number=2)
    assert outcomes(failures.events) == ["still_failing"]


def test_the_nearest_rule_wins_across_another_decorator(failures):
    job = discard_on(Flaky)(in_between(transient(Flaky)(scripted(Flaky))))
    assert run(job).request == ("leave", True)


@both_kinds
def test_a_discarded_job_returns_none_and_its_error_stays_quiet(failures, is_async):
    this = run(discard_on(Gone)(scripted(error := Gone(), is_async=is_async)))
    sentry_sdk.capture_exception(error)  # as a hook of the runner's may
    assert (this.raised, failures.events) == (None, [])


def test_an_async_callback_finishes_for_a_job_that_is_not_a_coroutine(failures):
    told = scripted(None, is_async=True)
    run(retry_on(Flaky, on_give_up=told)(asks_again(Flaky)), number=3)
    assert len(told.runs) == 1


@pytest.mark.parametrize(
    ("facts", "logs", "reports"), [({}, False, 0), ({}, True, 1), ({"refuses": True}, False, 1)]
)
def test_an_expected_death_is_news_only_if_it_was_logged_or_lost_a_retry(
    failures, facts, logs, reports
):
    helper = transient(Flaky)(scripted(Flaky))

    def job():
        try:
            helper()
        except Flaky as error:
            if logs:
                sentry_sdk.capture_exception(error.__cause__)
            raise

    number = 1 if facts else 3
    run(job, default=transient(Flaky), number=number, expects=lambda error: True, **facts)
    assert outcomes(failures.events) == ["gave_up"] * reports


@pytest.mark.parametrize(("rule", "counted"), [(transient(Flaky), 1), (no_default, 0)])
def test_a_bug_spends_a_run_of_a_job_that_has_a_rule(failures, rule, counted):
    run(rule(scripted(KeyError)), count=(count := scripted(1)))
    assert len(count.runs) == counted


def test_an_adapter_with_no_retry_of_its_own_is_asked_for_the_runners(failures):
    job = retry_on(Flaky)(scripted(Flaky))
    this = Scripted(job, "job", "id", (), {})
    this.retry = functools.partial(Run.retry, this)
    captured(supervise(job, lambda: this))
    assert this.request == ("leave", True)


@pytest.mark.parametrize("inner", ["a run", "attempt"])
def test_a_job_goes_on_being_one_after_another_inside_it(failures, inner):
    @transient(Flaky)
    def job():
        outer = Supervision.current()
        with attempt(1, of=1) if inner == "attempt" else Supervision(outer.run):
            pass
        assert Supervision.current() is outer
        raise Flaky

    assert run(job).request == ("leave", True)


def test_a_wrapper_that_has_been_pickled_keeps_its_text_and_whether_it_is_decided(failures):
    decided_on = run(transient(Flaky)(scripted(Flaky)), number=2).raised
    undecided = wrapper_of(Flaky("lost"))
    copies = [pickle.loads(pickle.dumps(each)) for each in (decided_on, undecided)]
    assert list(map(str, copies)) == [str(decided_on), str(undecided)]
    for each in copies:
        sentry_sdk.capture_exception(each)
    failures.exit()
    [event] = failures.events
    assert (tag(event, "outcome"), tag(event, "attempts")) == ("unresolved", "1")
    assert event["fingerprint"][1:] == ["helpers.wrapper_of.<locals>.job", "helpers.Flaky"]


@both_kinds
def test_a_success_heals_a_held_failure_with_the_same_arguments(failures, is_async):
    job = transient(Flaky)(scripted(Flaky, Flaky, "done", is_async=is_async))
    for arguments in (1, 2), (1, 3), (1, 2):
        captured(job, arguments[0], b=arguments[1])
    failures.exit()
    assert [calls(event) for event in failures.events] == [1]


def test_jitter_only_lengthens_a_growing_wait_and_retry_after_adds_none_unasked(failures):
    run(retry_on(Flaky, wait="exponentially_longer", jitter=1)(scripted(Flaky)))
    run(retry_on(Flaky, wait=0)(scripted(Flaky)))
    assert [3 < failures.decisions[0].retry_in <= 6, failures.decisions[1].retry_in] == [True, 0]
