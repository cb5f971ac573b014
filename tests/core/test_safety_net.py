import dataclasses
import gc
import json
import logging
import uuid
import weakref

import pytest
import sentry_sdk
import tenacity
from helpers import (
    HOUR,
    Flaky,
    calls,
    captured,
    chain,
    in_a_thread,
    kills_a_thread,
    logged,
    outcomes,
    scripted,
    tag,
)
from hypothesis import given
from hypothesis import strategies as st
from loopback import wait_for

from frequent_failure import (
    FrequentFailureError,
    attempt,
    before_send,
    transient,
)
from frequent_failure._safety_net.arguments import MAX_VALUES, key_of
from frequent_failure._safety_net.unresolved import HOLD_FOR, MAX_HELD, unresolved


@kills_a_thread
def test_a_failure_that_kills_a_thread_is_reported_once_even_if_logged_first(events, failures):
    def main():
        raise captured(transient(Flaky)(scripted(Flaky)))

    in_a_thread(main)
    failures.exit()
    assert (outcomes(events), chain(events[0])) == (
        ["unhandled"],
        ["Flaky"],
    )


@kills_a_thread
def test_each_member_of_an_unhandled_group_is_counted_once(events, failures):
    members = [captured(transient(Flaky)(scripted(Flaky))) for _ in range(2)]
    in_a_thread(scripted(ExceptionGroup("tasks", members)))
    failures.exit()
    assert outcomes(events) == ["unhandled"]
    assert chain(events[0]).count("Flaky") == 2
    assert [d.outcome for d in failures.decisions] == ["hidden"] * 2 + ["unhandled"] * 2


@kills_a_thread
def test_but_not_if_a_known_runner_will_retry(events):
    def main():
        with attempt(1, of=2):
            transient(Flaky)(scripted(Flaky))()

    in_a_thread(main)
    assert events == []


@pytest.mark.parametrize("reraise", [False, True])
@pytest.mark.parametrize("tries", [3, 10])
def test_tenacity_giving_up_is_reported_once(events, failures, reraise, tries):
    retry = tenacity.retry(
        stop=tenacity.stop_after_attempt(tries),
        after=lambda state: sentry_sdk.capture_exception(state.outcome.exception()),
        reraise=reraise,
    )
    captured(retry(transient(Flaky)(scripted(Flaky))))
    failures.exit()
    assert outcomes(events) == ["gave_up" if tries == 3 else "still_failing"]
    assert chain(events[0])[0] == "Flaky"


def test_ten_in_a_row_are_reported_and_then_each_hour(events, clock):
    job = transient(Flaky)(scripted(Flaky))
    for _ in range(30):
        captured(job)
    assert [tag(event, "attempts") for event in events] == ["10"]
    clock(HOUR)
    captured(job)
    captured(job)
    assert outcomes(events) == ["still_failing"] * 2


def test_a_success_resets_the_count(events):
    job = transient(Flaky, report_after=3)(scripted(*[Flaky, Flaky, "done"] * 5))
    for _ in range(15):
        captured(job)
    assert events == []


def test_an_hour_of_failures_is_reported_though_nobody_captures_them(events, clock):
    job = transient(Flaky)(scripted(Flaky))
    for _ in range(2):
        with pytest.raises(FrequentFailureError):
            job()
        clock(HOUR)
    assert outcomes(events) == ["still_failing"]


def test_a_batch_that_moves_on_is_one_report_with_a_count(events, failures):
    job = transient(Flaky)(scripted(Flaky, "done", Flaky, Flaky, "done"))
    for customer in ("a", "b", "c", "d", "d"):
        logged(job, customer)
    failures.exit()
    failures.exit()
    assert [(tag(e, "outcome"), calls(e), chain(e)) for e in events] == [
        ("unresolved", 2, ["Flaky"])
    ]


def test_the_first_call_ten_minutes_later_reports_only_what_is_that_old(events, clock):
    job = transient(Flaky)(scripted(Flaky, "done", Flaky, "done"))
    captured(job, "old")
    captured(job, "other")
    clock(HOLD_FOR - 10)
    captured(job, "young")
    assert events == []
    clock(10)
    captured(job, "other")
    assert [calls(event) for event in events] == [1]


def test_arguments_are_compared_by_value_as_they_were(failures):
    @transient(Flaky)
    def job(row, fresh=True):
        if row["id"] in failing:
            raise Flaky

    row, failing = {}, {1, 2}
    for row["id"] in (1, 2, 3):
        captured(job, row)
    failing.clear()
    captured(job, row={"id": 1}, fresh=True)
    failures.exit()
    assert [calls(event) for event in failures.events] == [1]


def test_objects_are_compared_as_they_compare_themselves(failures):
    @dataclasses.dataclass
    class Order:
        number: int
        parent: object = None

    def arguments(number):
        order = Order(number)
        order.parent = order
        return order, uuid.UUID(int=1), failures.events.append

    job = transient(Flaky)(scripted(Flaky, Flaky, Flaky, "done"))
    for each in arguments(1), arguments(2), [object()], arguments(1), [object()]:
        captured(job, *each)
    failures.exit()
    assert [calls(event) for event in failures.events] == [2]


def test_what_is_held_is_bounded_and_still_counted(failures, caplog):
    caplog.set_level(logging.ERROR)
    job = transient(Flaky, report_after=None)(scripted(Flaky))
    for customer in range(MAX_HELD + 50):
        try:
            job(customer)
        except FrequentFailureError as error:
            assert before_send({}, {"exc_info": (None, error, None)}) is None
    assert len(unresolved[job.__frequent_failure__][None].held) == MAX_HELD
    failures.exit()
    assert [calls(event) for event in failures.events] == [MAX_HELD + 50]


def test_a_quiet_process_reports_within_ten_minutes_and_from_the_calls_own_scope(events, clock):
    for customer in ("ann", "bob"):
        with sentry_sdk.isolation_scope() as scope:
            scope.set_tag("customer", customer)
            captured(transient(Flaky)(scripted(Flaky)))
    clock(600)
    wait_for(lambda: len(events) == 2)
    assert [event["tags"]["customer"] for event in events] == ["ann", "bob"]


def test_few_arguments_are_kept_alive(failures, caplog):
    class Document:
        pass

    @transient(Flaky, report_after=None)
    def job(document):
        raise Flaky

    alive = weakref.WeakSet()
    for _ in range(50):
        alive.add(document := Document())
        captured(job, document)
    gc.collect()
    assert len(alive) <= 4
    failures.exit()
    assert calls(failures.events[0]) == 50


def test_little_of_a_large_argument_is_read(failures):
    class Counted:
        reads = 0

        def __hash__(self):
            Counted.reads += 1
            return 0

    job = transient(Flaky)(scripted(Flaky, "done"))
    captured(job, 1)
    job([Counted()] * 100_000)
    assert 0 < Counted.reads <= MAX_VALUES


@pytest.mark.parametrize("large", [[*range(50_000)], "x" * 20_000_000], ids=["list", "text"])
def test_what_is_too_large_to_read_is_equal_only_to_itself(large):
    other = large[:-1] + large[:1] if isinstance(large, list) else large[:-1] + "y"
    assert key_of(None, (large,), {}) == key_of(None, (large,), {}) != key_of(None, (other,), {})


documents = st.recursive(
    st.none() | st.integers(-3, 3) | st.text("ab", max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=3),
)


@given(documents, documents)
def test_data_that_is_rebuilt_from_json_is_the_same_call_and_no_other_is(one, other):
    rebuilt = json.loads(json.dumps(other, sort_keys=True))
    assert (key_of(None, (one,), {}) == key_of(None, (rebuilt,), {})) == (one == other)
    assert key_of(None, (other,), {}) == key_of(None, (rebuilt,), {})


@dataclasses.dataclass(frozen=True)
class Frozen:
    fields: dict


@pytest.mark.parametrize("arguments", [(), (None,), (Frozen({"id": 1}),)])
def test_any_arguments_can_be_made_good(failures, arguments):
    job = transient(Flaky)(scripted(Flaky, "done"))
    captured(job, *arguments)
    job(*arguments)
    failures.exit()
    assert failures.events == []


def test_functions_that_are_decorated_without_end_are_not_all_kept(failures, caplog):
    caplog.set_level(logging.ERROR)
    for _ in range(MAX_HELD + 20):
        with pytest.raises(Flaky):
            transient(Flaky)(scripted(Flaky))()
    assert len(unresolved) == MAX_HELD


def test_tenacity_inside_the_function_is_not_its_caller_giving_up(events):
    vendor = tenacity.retry(stop=tenacity.stop_after_attempt(2), reraise=True)(scripted(Flaky))
    captured(transient(Flaky)(vendor))
    assert events == []
