"""The rules in `docs/upstreams.md`, each at its edge, on the breaker's pure policy.

A simulated outage ends well under many a wrong rule, since the others make up for it.
"""

import json

import pytest

from frequent_failure import Upstream
from frequent_failure._upstreams import waits
from frequent_failure._upstreams.circuit import CircuitState
from frequent_failure._upstreams.history import MAX_ENTRIES, Fault, History, Success

T, HOUR = 1e9, 3600
UP = CircuitState()


def fail(state, ids, at=T, function="job", last_success=0, **details):
    for id in ids:
        state = state.failed(at, Fault(function, str(id), **details), last_success)
    return state


def succeed(state, times=1, at=T + 1, function="job", id=None):
    return state.succeeded([Success(at, function, id)] * times)


def down(**fields):
    """Since `T`, when the jobs from a to e failed."""
    return fail(UP, "abcde")._replace(**fields)


def story(*steps):
    """A history of one step a second. "a-" is a failure of the job a, "a+" its success, and "a?"
    a failure that is known not to be its first. "+" is a new job's success. "mail:" may lead."""
    history = History()
    for at, step in enumerate(" ".join(steps).split()):
        function, _, step = step.rpartition(":")
        function, id = function or "job", step[:-1]
        if step.endswith("+"):
            history = history.with_success(Success(T + at, function, id or None))
        else:
            history = history.with_fault(T + at, Fault(function, id, is_repeat="?" in step))
    return history


# Going down


def test_five_jobs_in_a_row_bring_it_down_and_four_do_not():
    assert not fail(UP, "abcd").down_since
    assert (down().down_since, down().jobs) == (T, ("job",))


def test_one_job_counts_once_however_often_it_fails():
    assert not fail(UP, "abcd" * 10).down_since


def test_jobs_that_have_failed_before_do_not_bring_it_down():
    assert not fail(UP, range(50), is_repeat=True).down_since


@pytest.mark.parametrize(("ago", "needed"), [(0.9, 10), (1, 5)])
@pytest.mark.parametrize("seen_by", ["this process", "the history"])
def test_it_takes_ten_if_there_was_a_success_in_the_last_second(ago, needed, seen_by):
    state, last_success = UP, T - ago
    if seen_by == "the history":
        state, last_success = succeed(fail(UP, "z", at=T - 9), at=T - ago), 0
    state = fail(state, range(needed - 1), last_success=last_success)
    assert not state.down_since
    assert fail(state, "y", last_success=last_success).down_since == T


def test_the_five_may_be_of_several_functions_and_all_of_those_are_held():
    assert fail(fail(UP, "abc"), "de", function="mail").jobs == ("job", "mail")


def test_another_functions_successes_do_not_hide_one_that_always_fails():
    state = UP
    for second, id in enumerate("abcde"):
        state = succeed(fail(state, id, at=T + second), at=T + second + 0.5, function="mail")
    assert (state.down_since, state.jobs) == (T + 4, ("job",))


@pytest.mark.parametrize(("calls", "is_down"), [("--+-+", False), ("--+", True)])
def test_it_is_down_if_more_than_three_calls_in_five_keep_failing(calls, is_down):
    state = UP
    for number, call in enumerate(calls * 40):
        state = succeed(state, at=T + number) if call == "+" else fail(state, [number], T + number)
    assert state.jobs == ("job",) * is_down


def test_a_long_calm_is_no_credit_against_later_failures():
    state = succeed(fail(UP, "z", at=T - 9), times=150, at=T - 5)
    for number in range(30):
        state = succeed(fail(state, [number, f"{number}b"], at=T + number), at=T + number + 0.5)
    assert state.down_since


def test_failures_that_have_all_healed_are_forgotten():
    state = fail(UP, "abc")
    for id in "ab":
        state = succeed(state, id=id)
    assert [each.id for each in state.history.failing()] == ["c"]
    assert succeed(state, id="c") == state.without("c") == UP


def test_so_are_those_of_jobs_that_have_died():
    assert fail(UP, "ab").without("a").without("b") == UP


# While it is down


def test_a_function_that_has_not_failed_keeps_running_until_it_does():
    assert [down().holds(T + 1, function, HOUR) for function in ("job", "mail")] == [True, False]
    state = fail(down(), "f", at=T + 9, function="mail")
    assert (state.jobs, state.down_since, state.next_probe) == (("job", "mail"), T, T + 1)


def test_one_that_has_got_through_in_this_outage_is_not_held_for_one_failure():
    state = succeed(down(strain=50), function="mail")
    assert fail(state, "fghi", at=T + 9, function="mail").jobs == ("job",)
    assert fail(state, "fghij", at=T + 9, function="mail").jobs == ("job", "mail")


def test_and_it_takes_ten_if_that_was_in_the_last_second():
    state = fail(succeed(down(), function="mail"), range(9), at=T + 1.5, function="mail")
    assert state.jobs == ("job",)
    assert fail(state, "f", at=T + 1.5, function="mail").jobs == ("job", "mail")


def test_jobs_are_held_until_hold_for_or_for_as_long_as_a_person_says():
    assert [down().holds(T + age, "job", 60) for age in (59.5, 60)] == [True, False]
    for state in down(held_until=T + 90), UP._replace(held_until=T + 90):
        for function in "job", "mail":
            assert [state.holds(T + age, function, 60) for age in (89.5, 90)] == [True, False]


def probes(state, seconds):
    """The ages of the outage at which a job that asks twice a second is let through."""
    ages = []
    for half in range(2 * seconds):
        if (after := state.admitted(T + half / 2)) != state:
            state, ages = after, [*ages, half / 2]
    return ages


def test_a_probe_goes_after_a_second_then_every_five_and_at_last_once_a_minute():
    ages = probes(down(), 1500)
    assert ages[:6] == [1, 2, 4, 8, 13, 18]
    assert ages[-1] - ages[-2] == 60
    assert [down().probe_interval(T + age) for age in (0, 100, 400)] == [1, 5, 20]


def test_a_success_makes_probes_frequent_again_unless_it_is_another_functions():
    for function, interval in ("job", 2), ("mail", 60):
        assert succeed(down(), at=T + 2000, function=function).probe_interval(T + 2002) == interval


@pytest.mark.parametrize("pause", ["held_until", "limited_until"])
def test_no_probe_goes_during_a_hold_or_a_shared_retry_after(pause):
    assert probes(down(**{pause: T + 30}), 31) == [30]


def test_a_probe_that_fails_does_not_bring_the_next_forward():
    state = down().admitted(T + 100)
    assert fail(state, "f", at=T + 100).next_probe == T + 105


def test_all_wait_for_a_retry_after_only_if_most_of_the_last_five_calls_got_one():
    state = fail(down(), "fg", at=T + 1, retry_after=60)
    assert not state.limited_until
    assert fail(state, "h", at=T + 2, retry_after=60).limited_until == T + 62


def test_the_last_five_go_by_when_each_job_last_failed():
    state = fail(down(), "fghij", at=T + 1)
    assert fail(state, "abc", at=T + 2, retry_after=60).limited_until == T + 62


def test_a_retry_after_counts_no_more_once_that_job_has_got_through():
    state = succeed(fail(down(), "fg", at=T + 1, retry_after=60), at=T + 2, id="f")
    assert not fail(state, "h", at=T + 3, retry_after=60).limited_until


def test_a_shorter_retry_after_does_not_cut_a_longer_one():
    state = fail(UP, "abcde", retry_after=60)
    assert fail(state, "f", at=T + 1, retry_after=5).limited_until == T + 60


def test_no_retry_after_is_shared_while_it_is_up():
    assert fail(UP, "abcd", retry_after=60).lets_all_run(T)


# Earning calls


def let_through(state, at):
    """How many of a crowd that asks at that moment may go."""
    count = 0
    while count < 1000 and (after := state.admitted(at)) != state:
        state, count = after, count + 1
    return count


def test_each_success_lets_about_two_more_go_by_the_next_waking():
    assert let_through(succeed(down()), T + 1.5) == 2
    for times in 1, 2, 4:
        state = succeed(down(), times)
        assert let_through(state, T + 2) - let_through(state, T + 1.5) == 2 * times
        assert state.allowance(T + 1.5) == let_through(state, T + 1.5)  # which is what is woken


def test_calls_that_are_not_used_within_a_second_lapse():
    state = succeed(down(), times=2)
    assert state.allowance(T + 100) == let_through(state, T + 100) == 1 + 8


def test_no_call_is_earned_by_another_function_or_by_a_success_from_before_the_outage():
    assert succeed(down(), function="mail").pace == succeed(down(), at=T - 1).pace == 0


def test_one_failure_only_slows_a_good_pace_and_a_run_of_them_ends_it():
    state = succeed(down(), times=50)
    assert state.pace - 1 < fail(state, "f", at=T + 2).pace < state.pace
    assert fail(state, range(9), at=T + 2).pace
    state = fail(state, range(10), at=T + 2)
    assert (state.pace, probes(state, 4)) == (0, [3])


def test_the_pace_that_one_success_earned_ends_at_the_second_failure():
    state = fail(succeed(down(strain=9)), "f", at=T + 2)  # the strain of an earlier relapse
    assert state.pace
    assert not fail(state, "g", at=T + 2).pace


def test_successes_make_up_for_the_odd_failure():
    state = succeed(down(), times=5)
    for number in range(50):
        state = succeed(fail(state, [number], at=T + 2), at=T + 2)
    assert state.pace > 200


def relapse(state, **details):
    state = fail(state, "f" * 10, at=T + 2, **details)
    assert not state.pace
    return state


def test_after_a_pace_that_did_harm_the_next_starts_at_half_and_grows_slowly():
    state = relapse(succeed(down(), times=40))  # all within a second
    assert state.ceiling == pytest.approx(20, abs=0.5)
    paces = [succeed(state, times, at=T + 3).pace for times in (5, 25)]
    assert paces == [state.ceiling, pytest.approx(state.ceiling + 1)]


def test_a_few_odd_successes_set_no_such_limit_unless_it_says_that_it_limits_rates():
    state = succeed(down(), times=3)
    assert relapse(state).ceiling == 0
    assert 1 < relapse(state, is_rate_limit=True).ceiling <= 1.5


@pytest.mark.parametrize(("pace", "ceiling"), [(20, 10), (12, 0)])
def test_the_limit_is_dropped_if_calls_fail_again_well_short_of_it(pace, ceiling):
    assert fail(down(pace=pace, ceiling=10, strain=9), "f").ceiling == ceiling


# Coming back


def test_it_is_up_once_a_call_has_succeeded_and_no_job_waits():
    assert down().with_waiting(T + 1, waiting=0).down_since
    assert succeed(down()).with_waiting(T + 1, waiting=1).down_since
    assert succeed(down()).with_waiting(T + 1, waiting=0).lets_all_run(T + 1)


def test_or_once_the_pace_is_too_quick_to_be_worth_counting():
    states = [succeed(down(), times).with_waiting(T + 1, 5000) for times in (100, 300)]
    assert [state.down_since for state in states] == [T, 0]


def test_or_once_only_jobs_that_keep_failing_wait_while_new_ones_get_through():
    state = fail(succeed(down(), times=30), "abcde", at=T + 2)
    assert not state.with_waiting(T + 2, waiting=5).down_since


@pytest.mark.parametrize(
    ("steps", "waiting", "is_clear"),
    [
        ("a- + + + a-", 1, True),
        ("a? + + + a?", 1, True),
        ("a- + + a-", 1, False),  # too few new jobs
        ("a- + + +", 1, False),  # the job that waits has not been tried again
        ("a- b- + + + a-", 2, False),
        ("a- + + + a- b-", 1, False),  # a new job has failed
        ("a- + + + a- b?", 2, True),
        ("a- b- + + + a- b+", 1, False),  # one has healed, so the others may too
        ("a- b- + + + b+ a-", 1, False),
        ("a- " + "+ " * 20 + "b? c? d? e? a-", 500, True),
        ("a- " + "+ " * 19 + "b? c? d? e? a-", 500, False),
        ("a- " + "+ " * 20 + "b? c? d? a-", 500, False),
    ],
)
def test_that_takes_evidence_of_both(steps, waiting, is_clear):
    assert story(steps).only_repeats_fail(waiting) is is_clear


def test_a_recovery_records_the_outage_and_keeps_a_hold_by_hand():
    state = succeed(down(held_until=T + 90, held_since=T - 1, cause="503", is_used=True))
    for waiting in 199, 50, 0:
        state = state.with_waiting(T + 9, waiting)
    kept = {"held_until": T + 90, "held_since": T - 1, "cause": "503", "is_used": True}
    assert state == CircuitState(**kept, last_outage=(T, T + 9, 200))
    assert state.recovered(T + 99) == state  # as by `release`, while it is up


def test_an_outage_in_which_nothing_is_heard_for_an_hour_ended_with_its_last_call():
    state = fail(down(), "f", at=T + 10)
    assert fail(state, "g", at=T + 10 + HOUR).down_since == T
    state = fail(state, "g", at=T + 11 + HOUR, cause="503")
    assert (state.down_since, state.last_outage[:2], state.cause) == (0, (T, T + 10), "503")


def test_one_whose_calls_the_history_has_lost_goes_on():
    assert fail(down(history=History()), "f", at=T + 10).down_since == T


def test_so_does_one_whose_silence_a_hold_by_hand_explains():
    assert fail(down(held_until=T + 2 * HOUR), "f", at=T + 3 * HOUR).down_since == T


def test_a_job_that_dies_in_an_outage_stays_part_of_its_evidence():
    assert down().without("a") == down()


# Alerts


def test_an_alert_is_due_once_an_hour_and_not_during_a_hold_by_hand():
    for state in down().alerted(T), down(held_until=T + HOUR):
        assert state.alerted(T + HOUR - 1) == state
        assert state.alerted(T + HOUR).last_alert == T + HOUR


def test_the_hour_starts_afresh_only_once_no_job_waits():
    state = UP.alerted(T)
    assert [state.with_waiting(T + 1, waiting).last_alert for waiting in (1, 0)] == [T, 0]


# Whose fault it is


@pytest.mark.parametrize(
    ("steps", "is_blamed"),
    [
        ("a- + + a-", True),
        ("a- + a-", False),
        ("a- + +", False),  # one failure may be bad luck
        ("z- + + z+ a- a-", False),  # those got through before it first failed
        ("a- b- + + + + a-", True),
        ("a- b- + + + a-", False),
        ("b- a- + + a-", True),  # the other has not failed since
        ("a- mail:+ mail:+ a-", True),
        ("a- mail:+ mail:+ + a-", False),  # its own function has a say, so the others have none
        ("a- mail:b- mail:c- + + a-", True),
    ],
)
def test_a_job_is_blamed_if_twice_as_many_others_got_through_as_failed(steps, is_blamed):
    assert story(steps).blames("job", "a", failures=steps.count("a-")) is is_blamed


@pytest.mark.parametrize(("others", "needed"), [("b- b+ " + "+ " * 7, 5), ("b- b+ c- c+", 14)])
def test_it_takes_more_failures_the_more_others_failed_before_they_got_through(others, needed):
    assert not story("a-", others, "a- " * (needed - 2)).blames("job", "a", needed - 1)
    assert story("a-", others, "a- " * (needed - 1)).blames("job", "a", needed)


def test_one_that_the_history_has_lost_is_judged_by_all_of_it_and_needs_twice_the_failures():
    history = story("b- + + + +")
    assert [history.blames("job", "a", failures) for failures in (3, 4)] == [False, True]


def test_a_job_counts_once_by_its_last_call():
    history = story("a- a+ a+")
    assert (history.failing(), history.successes_since(T)) == ([], 1)
    history = story("a- a-")  # another process records an earlier success only now
    assert history.with_success(Success(T + 0.5, "job", "a")) == history


def test_a_job_that_reuses_the_id_of_one_that_healed_is_a_new_job():
    [entry] = story("a- a- a+ a?").run_of_failures()
    assert (entry.first, entry.failures) == (T + 3, 1)


def test_a_success_that_is_recorded_late_does_not_turn_back_the_clock():
    assert story("a- + +").with_success(Success(T, "job", None)).last_success() == T + 2


def test_a_full_history_drops_its_oldest_but_not_for_a_job_that_keeps_failing():
    history = story(*(f"{number}-" for number in range(MAX_ENTRIES + 1)))
    assert (len(history), history[0].id) == (MAX_ENTRIES, "1")
    assert history.with_fault(T + 999, Fault("job", "0", is_repeat=True)) == history
    assert history.with_fault(T + 999, Fault("job", "1", is_repeat=True))[0].failures == 2


def test_successes_take_little_room_and_in_the_end_cost_no_write():
    history = story("a-", "+ mail:+ " * 200)
    assert (len(history), history.successes_since(T)) == (3, 400)
    assert history.with_success(Success(T + 999, "job", None)) == history


# The stored form


def test_a_state_is_read_back_with_its_whole_history():
    state = fail(succeed(down(), id="a"), "bf", at=T + 2, retry_after=5, is_repeat=True)
    assert CircuitState.loads(state.dumps()) == state


def test_what_a_worker_of_the_release_before_reads_and_writes_back_loses_no_failure():
    for state in fail(UP, "abc"), down():
        fields = json.loads(state._replace(changed=T).dumps())
        assert fields["jobs"] == ["job"]
        del fields["history"]
        read = CircuitState.loads(json.dumps({**fields, "from_a_later_release": 1}))
        assert read == state._replace(changed=T)


def test_it_finds_a_failing_job_in_any_outage_and_none_otherwise():
    assert json.loads(succeed(down()).dumps())["failing"]
    assert json.loads(UP.dumps())["failing"] == []
    assert CircuitState.loads(None) == UP


# Waits


def until_woken(state, age=10, waiting=0, **options):
    return waits.until_woken(state, T + age, waiting, Upstream("payments", **options))


def test_a_job_that_can_be_woken_waits_fifteen_minutes_or_until_it_may_run_anyway():
    assert until_woken(down()) == 900
    assert until_woken(down(), hold_for=70) == until_woken(down(held_until=T + 70)) == 60
    assert until_woken(down(), hold_for=10.5) == 1
    assert until_woken(down(held_until=T + 10)) == 900


def test_at_a_pace_it_asks_again_soon_after_its_turn_should_have_come():
    assert until_woken(down(pace=4), waiting=200) == 50 + 5


def test_it_comes_back_to_send_the_alert_if_no_probe_will():
    assert until_woken(down(limited_until=T + 600), alert_after=300) == 290
    assert until_woken(down(limited_until=T + 200), alert_after=300) == 900
    assert until_woken(down(limited_until=T + 600), alert_after=None) == 900


@pytest.mark.parametrize(
    ("age", "waiting", "wait"), [(0, 0, 2), (200, 0, 10), (10 * HOUR, 0, 300), (200, 1500, 100)]
)
def test_one_that_cannot_be_woken_asks_less_often_in_a_long_or_crowded_outage(age, waiting, wait):
    found = [waits.until_asking(down(), T + age, waiting, True, chance) for chance in (0, 0.5, 1)]
    assert found == pytest.approx([0.8 * wait, wait, 1.2 * wait])


def test_under_a_hold_by_hand_the_age_is_that_of_the_last_change():
    for changed, wait in (T - 200, 10), (0, 2), (T + 200, 2):  # another host's clock may be ahead
        state = UP._replace(changed=changed, held_until=T + HOUR)
        assert waits.until_asking(state, T, 0, True, 0.5) == pytest.approx(wait)


def test_one_that_runs_in_full_each_time_doubles_its_wait_and_sits_out_a_retry_after():
    assert waits.until_asking(down(), T + 200, 0, False, 0.5) == pytest.approx(200)
    paused = down(limited_until=T + 600)
    assert waits.until_asking(paused, T, 0, False, 0.5) == 601
    assert waits.until_asking(paused, T, 0, True, 0.5) == pytest.approx(2)  # it may be released


@pytest.mark.parametrize(("age", "wait"), [(0, 2), (300, 102), (6 * HOUR, 900)])
def test_one_that_is_out_of_attempts_waits_a_third_of_the_time_that_it_has_failed(age, wait):
    assert [waits.after_sparing(age, chance) for chance in (0, 1)] == [wait, 0.8 * wait]
