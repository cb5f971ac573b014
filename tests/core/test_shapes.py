"""Each shape of outage, and seeded mixtures of them, on the simulated runner."""

import random

import pytest
import shapes
from helpers import outcomes, tag
from hypothesis import given
from hypothesis import strategies as st
from shapes import OK, Shape, arrive
from simulation import START, meet

from frequent_failure import Upstream, configure
from frequent_failure._upstreams import waits
from frequent_failure._upstreams.circuit import CircuitState
from frequent_failure._upstreams.history import MAX_ENTRIES, Fault, Success


@pytest.fixture
def fleet(runner, tmp_path):
    configure(ledger=f"sqlite:///{tmp_path}/ledger.db")
    runner.__init__()
    runner.processes = 2
    return runner


def alerts(failures):
    return outcomes(failures.events).count("upstream_down")


@pytest.mark.parametrize("kind", shapes.SHAPES + shapes.OTHER_SHAPES)
@pytest.mark.parametrize("set_up", ["two processes", "one for each job", "no waker", "no ledger"])
def test_only_poison_jobs_die_and_each_is_reported(fleet, failures, kind, set_up):
    fleet.processes = 0 if set_up == "one for each job" else 2
    fleet.can_wake = set_up not in ("no waker", "no ledger")
    if set_up == "no ledger":
        configure(ledger=None)
    result = meet(fleet, shape := kind())
    poison = {job for job in shape.jobs if job.kind == "poison"}
    assert (set(result.dead), result.left) == (poison, 0)
    assert outcomes(failures.events).count("gave_up") == len(poison)


@pytest.mark.parametrize("kind", [shapes.OddSuccess, shapes.Trickle, shapes.Cache, shapes.Clean])
def test_an_outage_makes_one_event_whatever_the_odd_success(fleet, failures, kind):
    meet(fleet, kind())
    assert outcomes(failures.events) == ["upstream_down"]


@pytest.mark.parametrize("seed", range(5))
def test_if_half_of_all_calls_fail_at_most_two_jobs_die(fleet, seed):
    assert len(meet(fleet, shapes.Half(seed)).dead) <= 2


@pytest.mark.parametrize("cost", [0.01, 0.035, 0.05])
@pytest.mark.parametrize("kind", [shapes.RateLimit, shapes.PoliteRateLimit])
def test_the_pace_of_a_rate_limit_is_found(fleet, kind, cost):
    fleet.cost = cost
    result = meet(fleet, shape := kind())
    assert (len(shape.calls) < 600, result.took < 100) == (True, True)


def test_so_is_a_slow_one(fleet):
    result = meet(fleet, shape := shapes.SlowLimit())
    assert (len(shape.calls) < 200, result.took < 130) == (True, True)


def test_and_the_pace_that_knocks_it_down(fleet):
    assert meet(fleet, shapes.Fragile()).took < 81


@pytest.mark.parametrize("kind", [shapes.SomeLimited, shapes.OwnDatabase, shapes.Poison])
def test_a_few_failing_jobs_hold_up_no_other(fleet, kind):
    assert [job for job in meet(fleet, kind()).held if job.kind == "sound"] == []


def test_sound_jobs_get_past_a_dead_endpoint(fleet):
    meet(fleet, shape := shapes.DeadEndpoint())
    sound = [job for job in shape.jobs if job.kind == "sound"]
    assert sum(fleet.ended[job.number] < job.at + 10 for job in sound) >= 18


def test_the_alert_names_the_host_that_failed_and_does_not_blame_the_vendor(fleet, failures):
    meet(fleet, shapes.OwnDatabase())
    [event] = failures.events
    title = event["exception"]["values"][-1]["value"]
    assert (tag(event, "host"), "503 from localhost]" in title) == ("localhost", True)
    assert title.startswith("[simulation.meet.<locals>.job has been failing for 0:00:2")


def test_poison_jobs_get_just_their_attempts(fleet):
    meet(fleet, shape := shapes.Poison())
    assert len(shape.calls) == 60 + 3 * 4


def flood(poison, over, sound_a_second):
    class Flood(shapes.Poison):
        def arrivals(self):
            sound = arrive(2000, over=2000 / sound_a_second)
            return arrive(poison, over, start=5, kind="poison") + sound

    return Flood()


@pytest.mark.parametrize("over", [5, 20])
def test_they_die_though_there_are_too_many_to_remember(fleet, over):
    result = meet(fleet, flood(200, over, sound_a_second=50))
    assert [job.kind for job in result.dead] == ["poison"] * 200
    assert [job for job in result.held if job.kind == "sound"] == []


@pytest.mark.parametrize("poison", [30, 200, 500])
def test_a_burst_of_them_is_taken_for_an_outage_that_sound_jobs_get_past(fleet, poison):
    result = meet(fleet, shape := flood(poison, over=0, sound_a_second=5))
    assert [job.kind for job in result.dead] == ["poison"] * poison
    sound = [job for job in shape.jobs if job.kind == "sound"]
    prompt = sum(fleet.ended[job.number] < job.at + 10 for job in sound)
    assert prompt / len(sound) > 0.9


def test_a_clean_outage_costs_few_calls_and_ends_quickly(fleet):
    result = meet(fleet, shape := shapes.Clean())
    assert len(shape.calls) <= 600 + 25
    assert result.took < 60 + 5 + 1 + 6  # the wait for a probe, the ramp, and running them


class Mixture(Shape):
    """Spells of trouble one after another, and then none, while jobs keep coming."""

    def arrivals(self):
        choose = self.random.choice
        kinds = [
            *(shapes.Flapping, shapes.Cache, shapes.Clean),
            *(shapes.RateLimit, shapes.PoliteRateLimit, shapes.Fragile, shapes.Poison),
        ]
        self.spells = [choose(kinds)(self.random.random()) for _ in range(4)]
        self.length = choose([15, 40, 60])
        end = 4 * self.length
        bursts = [arrive(choose([1, 10, 80]), start=self.random.uniform(0, end)) for _ in range(2)]
        poison = arrive(choose([0, 1, 3]), over=end, kind="poison")
        stream = arrive(choose([6, 30, 150]), over=end, function=choose(["job", "second"]))
        return [*bursts[0], *bursts[1], *poison, *stream, *arrive(100, 200, start=end)]

    def answer(self, now, job):
        number, within = divmod(now, self.length)
        return self.spells[int(number)].answer(within, job) if number < 4 else OK


@pytest.mark.parametrize("seed", range(40))
def test_in_any_mixture_only_poison_dies_and_a_long_hold_is_alerted(fleet, failures, seed):
    random.seed(seed)
    fleet.processes = seed % 4
    result = meet(fleet, shape := Mixture(seed), seconds=2000)
    assert (set(result.dead), result.left) == ({j for j in shape.jobs if j.kind == "poison"}, 0)
    longest = max((fleet.ended[job.number] - job.at for job in result.held), default=0)
    assert longest < 60 or alerts(failures)


def test_jobs_that_the_history_has_no_room_for_still_bring_the_pace_to_nothing():
    state = CircuitState()
    for number in range(MAX_ENTRIES):
        state = state.failed(START, Fault("job", str(number)), last_success=0)
    state = state.succeeded([Success(START + 1, "job", None)])
    for _ in range(100):
        state = state.failed(START + 2, Fault("job", "0", is_repeat=True), last_success=0)
        assert state.pace >= 0
    assert state.pace == 0


steps = st.tuples(
    st.sampled_from(["fail"] * 3 + ["fail again", "succeed", "admit", "admit"]),
    st.sampled_from([*"abcdefghijkl"]),
    st.sampled_from([0.01, 0.5, 3, 100]),
)


@given(st.lists(steps, max_size=80))
def test_any_history_keeps_the_rules(history):
    state, now, last_probe = CircuitState(), START, 0
    for step, id, seconds in history:
        before, now = state, now + seconds
        if step.startswith("fail"):
            state = state.failed(now, Fault("job", id, is_repeat=step != "fail"), last_success=0)
        elif step == "succeed":
            state = state.succeeded([Success(now, "job", id)]).with_waiting(now, waiting=9)
        elif (state := state.admitted(now)) != before and not state.pace:
            assert now - last_probe >= 1
            last_probe = now
        if state.down_since and not before.down_since:
            assert len(state.history.failing()) >= 5
        assert state.pace >= 0 and len(state.history) <= MAX_ENTRIES
        assert state.allowance(now + 60) or not state.down_since
        assert CircuitState.loads(state.dumps()) == state


@given(
    *(st.floats(0, 1e6), st.floats(0, 1e4), st.integers(0, 10**7), st.booleans(), st.floats(0, 1))
)
def test_no_wait_passes_fifteen_minutes(age, pause, waiting, has_gate, chance):
    state = CircuitState(down_since=START - age, limited_until=START + pause, pace=chance)
    assert 0 <= waits.until_asking(state, START, waiting, has_gate, chance) <= 900
    assert 0 < waits.until_woken(state, START, waiting, Upstream("a", hold_for=pause)) <= 900
    assert 0 < waits.after_sparing(waiting, chance) <= 900


@pytest.mark.parametrize("has_gate", [True, False])
def test_jobs_do_not_all_come_back_as_a_retry_after_ends(has_gate):
    state = CircuitState(down_since=START - 600, limited_until=START + 5)
    first, last = (waits.until_asking(state, START, 150, has_gate, chance) for chance in (0, 1))
    assert (first, last) == (5, 15)
