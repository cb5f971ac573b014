import asyncio
import collections
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import (
    Flaky,
    Gone,
    call,
    captured,
    decided,
    outcomes,
    scripted,
    tag,
)

from frequent_failure import (
    attempt,
    discard_on,
    network,
    retry_on,
    transient,
)


@pytest.mark.parametrize("outer", [retry_on(Flaky), transient(Flaky)])
def test_no_rule_retries_what_another_gave_up_on(failures, outer):
    inner = scripted(Flaky)
    helper = retry_on(Flaky, attempts=2)(inner)
    assert type(captured(outer(lambda: helper()))) is Flaky
    assert (len(inner.runs), outcomes(failures.events)) == (2, ["gave_up"])


def test_nor_when_an_sdk_has_raised_its_own_error_from_it(failures):
    inner = scripted(ConnectionError)

    @retry_on(network)
    def job():
        try:
            retry_on(network, attempts=2)(inner)()
        except ConnectionError as error:
            raise Gone from error

    assert type(captured(job)) is Gone
    assert (len(inner.runs), len(failures.events)) == (2, 1)


def test_a_helpers_wrapper_is_judged_by_its_cause(failures):
    inner = scripted(Flaky)
    helper = transient(Flaky)(inner)
    assert type(captured(retry_on(Flaky, attempts=3)(lambda: helper()))) is Flaky
    assert (len(inner.runs), outcomes(failures.events)) == (3, ["gave_up"])


@pytest.mark.parametrize(
    ("outer", "expected"),
    [
        (transient(Flaky), ["still_failing"]),
        (discard_on(Flaky), []),
        (retry_on(Flaky, attempts=2), ["gave_up"] * 10),
        (discard_on(Gone), ["still_failing"]),
    ],
)
def test_a_failure_is_counted_by_a_helper_or_its_caller_and_not_both(failures, outer, expected):
    helper = transient(Flaky)(scripted(Flaky))
    job = outer(lambda: helper())
    for _ in range(10):
        captured(job)
    assert outcomes(failures.events) == expected


def test_one_failure_deep_in_a_recursion_is_one_failure(failures):
    @transient(Flaky)
    def walk(depth):
        return walk(depth - 1) if depth else scripted(Flaky)()

    captured(walk, 20)
    assert (failures.events, len(failures.decisions)) == ([], 1)


def test_calls_that_await_one_future_each_keep_their_own_policy(failures):
    async def main():
        shared = asyncio.ensure_future(scripted(Flaky, is_async=True)())

        async def job():
            await shared

        rules = retry_on(Flaky, attempts=1), retry_on(Flaky, attempts=3)
        await asyncio.gather(*(rule(job)() for rule in rules), return_exceptions=True)

    asyncio.run(main())
    assert [tag(event, "attempts") for event in failures.events] == ["1", "3"]


def test_a_coroutine_that_gathers_itself_is_its_own_helper(failures):
    @discard_on(Gone)
    async def walk(depth):
        if not depth:
            raise Gone
        return await asyncio.gather(walk(depth - 1))

    with attempt(1, of=1):
        assert call(walk, 2) == [[None]]


def test_a_gathered_helper_is_counted_once(failures):
    helper = transient(Flaky)(scripted(Flaky, is_async=True))

    @retry_on(Flaky, attempts=2)
    async def job():
        await asyncio.gather(helper())

    captured(job)
    assert decided(failures) == [("hidden", 1), ("gave_up", 2)]


def test_a_helper_in_a_thread_that_gives_up_is_not_retried_or_reported_again(failures):
    inner = scripted(Flaky)
    with ThreadPoolExecutor(1) as pool:
        captured(retry_on(Flaky)(lambda: pool.submit(retry_on(Flaky, attempts=2)(inner)).result()))
    assert (len(inner.runs), outcomes(failures.events)) == (2, ["gave_up"])


def test_a_report_of_a_helpers_failure_shows_the_jobs_line(failures):
    helper = transient(Flaky)(scripted(Flaky))
    captured(retry_on(Flaky, attempts=1)(lambda: helper()))
    frames = failures.events[0]["exception"]["values"][-1]["stacktrace"]["frames"]
    assert [frame["function"] for frame in frames] == ["<lambda>", "job"]


def test_tasks_that_each_start_the_next_hold_nothing_of_the_first(failures):
    @transient
    async def tick(left, done):
        if left:
            tasks.append(asyncio.create_task(tick(left - 1, done)))
        else:
            done.set_result(sum(type(each).__name__ == "Call" for each in gc.get_objects()))

    async def main():
        gc.collect()
        await tick(500, done := asyncio.Future())
        return await done

    tasks = collections.deque(maxlen=1)
    assert asyncio.run(main()) < 50


def test_a_bug_that_is_raised_from_a_helpers_last_error_is_the_only_event(failures):
    helper = retry_on(Flaky, attempts=2)(scripted(Flaky))

    @transient(Gone)
    def job():
        try:
            helper()
        except Flaky as error:
            raise KeyError from error

    with attempt(1, of=1):
        captured(job)
    assert outcomes(failures.events) == [None]
