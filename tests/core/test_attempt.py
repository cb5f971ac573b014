import asyncio
import threading

import pytest
from helpers import (
    Flaky,
    Gone,
    both_kinds,
    captured,
    decided,
    in_between,
    is_wrapper,
    outcomes,
    scripted,
    tag,
)

from frequent_failure import (
    FrequentFailureError,
    attempt,
    discard_on,
    retry_on,
    transient,
)


@both_kinds
def test_a_loop_is_quiet_until_its_last_run(failures, is_async):
    job, raised = transient(Flaky)(scripted(Flaky, is_async=is_async)), []
    for number in (1, "2", 3):
        with attempt(number, of=3):
            raised.append(is_wrapper(captured(job)))
    failures.exit()
    assert raised == [True, True, False]
    assert [tag(event, "attempts") for event in failures.events] == ["3"]


@pytest.mark.parametrize(("attempts", "of"), [(2, 5), (5, 2), (2, None)])
def test_retry_on_can_only_lower_the_budget_and_offers_its_wait(failures, attempts, of):
    job = scripted(Flaky)
    decorated = retry_on(Flaky, attempts=attempts, wait=9, jitter=0)(job)
    with attempt(1, of=of):
        assert captured(decorated).retry_in == 9
    with attempt(2, of=of):
        assert type(captured(decorated)) is Flaky
    assert (len(job.runs), outcomes(failures.events)) == (2, ["gave_up"])


def test_rules_on_either_side_of_another_decorator_are_the_jobs(failures):
    job = scripted(Flaky)
    with attempt(1, of=3):
        error = captured(discard_on(Gone)(in_between(retry_on(Flaky)(job))))
    assert (is_wrapper(error), len(job.runs)) == (True, 1)


def test_a_helper_retries_alone_and_discards_alone(failures):
    flaky = retry_on(Flaky)(scripted(Flaky, Flaky, "done"))
    gone = discard_on(Gone)(scripted(Gone))
    with attempt(1, of=1):
        assert transient()(lambda: (flaky(), gone()))() == ("done", None)


def test_a_job_that_calls_itself_is_its_own_helper(failures):
    @discard_on(Gone)
    def walk(depth):
        if not depth:
            raise Gone
        return [walk(depth - 1)]

    with attempt(1, of=1):
        assert walk(2) == [[None]]


@pytest.mark.parametrize(("number", "expected"), [(1, []), (2, ["gave_up"])])
def test_a_helper_that_gives_up_is_quiet_if_the_job_runs_again(failures, number, expected):
    helper = retry_on(Flaky, attempts=2)(scripted(Flaky))
    with attempt(number, of=2):
        captured(transient(Flaky)(lambda: helper()))
    assert outcomes(failures.events) == expected


@pytest.mark.parametrize(("rule", "outcome"), [(transient, "unresolved"), (retry_on, "gave_up")])
def test_failures_that_a_job_logs_and_leaves_are_reported_as_it_ends(failures, rule, outcome):
    helper = rule(Flaky)(scripted(Flaky))
    with attempt(1, of=9):
        transient()(lambda: [captured(helper, customer) for customer in range(3)])()
    [event] = failures.events
    assert (tag(event, "outcome"), event["contexts"]["frequent_failure"]["calls"]) == (
        outcome,
        3,
    )


def test_a_task_that_outlives_its_job_reports_for_itself(failures):
    helper = retry_on(Flaky, attempts=9)(scripted(Flaky, is_async=True))

    @transient
    async def job():
        task = asyncio.create_task(helper())
        while not failures.decisions:
            await asyncio.sleep(0)
        return [task]

    async def main():
        with attempt(1, of=2):
            tasks = await job()
        await asyncio.gather(*tasks, return_exceptions=True)

    asyncio.run(main())
    assert outcomes(failures.events) == ["gave_up"]


def test_a_helper_that_a_job_catches_for_an_hour_is_reported(failures, clock):
    helper = transient(Flaky)(scripted(Flaky))

    @transient
    def poll():
        for _ in range(3):
            with pytest.raises(FrequentFailureError):
                helper()
            clock(1800)

    with attempt(1, of=2):
        poll()
    assert outcomes(failures.events) == ["still_failing"]


def test_threads_and_tasks_each_have_their_own(failures):
    job, raised = transient(Flaky)(scripted(Flaky, is_async=True)), {}

    async def run(key, number):
        with attempt(number, of=2):
            await asyncio.sleep(0)
            [raised[key, number]] = await asyncio.gather(job(), return_exceptions=True)

    async def both(key):
        await asyncio.gather(run(key, 1), run(key, 2))

    threads = [threading.Thread(target=asyncio.run, args=(both(n),)) for n in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    kinds = {(number, is_wrapper(error)) for (_, number), error in raised.items()}
    assert kinds == {(1, True), (2, False)}
    assert len(failures.events) == 4


@both_kinds
def test_as_a_decorator_it_reads_the_count_from_the_arguments(failures, is_async):
    job = attempt(lambda number: number, of=2)(transient(Flaky)(scripted(Flaky, is_async=is_async)))
    assert [is_wrapper(captured(job, number)) for number in (1, "2")] == [True, False]
    assert decided(failures) == [("hidden", 1), ("gave_up", 2)]
