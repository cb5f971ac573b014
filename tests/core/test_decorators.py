import asyncio
import dataclasses
import functools
import inspect
import logging
import sys
import threading
import time
from datetime import timedelta
from email.utils import formatdate

import pytest
import requests
import responses
import tenacity
from helpers import ExceptionGroup, Flaky, Gone, call, captured, outcomes, scripted, tag

from frequent_failure import (
    FrequentFailureError,
    attempt,
    discard_on,
    http_status,
    network,
    retry_on,
    transient,
)
from frequent_failure._settings import settings

both_kinds = pytest.mark.parametrize("is_async", [False, True], ids=["function", "coroutine"])


def waits(failures):
    return [d.retry_in for d in failures.decisions if d.retry_in is not None]


def in_between(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@both_kinds
@pytest.mark.parametrize("decorator", [transient, retry_on, discard_on])
def test_an_unlisted_error_is_untouched(failures, decorator, is_async):
    bug = KeyError("bug")
    assert captured(decorator(Flaky)(scripted(bug, is_async=is_async))) is bug
    assert (bug.__cause__, bug.__context__) == (None, None)
    assert outcomes(failures.events) == [None]
    assert failures.decisions == []


@both_kinds
def test_a_job_that_heals_is_silent(failures, is_async):
    job = scripted(Flaky, Flaky, "done", is_async=is_async)
    assert call(retry_on(Flaky)(job), 1) == "done"
    assert (job.runs, failures.events) == ([(1,)] * 3, [])


@both_kinds
@pytest.mark.parametrize("async_callback", [False, True])
def test_a_dead_job_raises_the_original_and_is_reported_once(failures, is_async, async_callback):
    told = []

    async def tell(job, error):
        await asyncio.sleep(0)
        told.append((job, error))

    callback = tell if async_callback else lambda *both: told.append(both)
    job = retry_on(Flaky, attempts=3, on_give_up=callback)(scripted(Flaky, is_async=is_async))
    error = captured(job, 1, key=2)
    assert (type(error), str(error), error.__context__) == (Flaky, "run 3", None)
    assert [(tag(e, "outcome"), tag(e, "attempts")) for e in failures.events] == [("gave_up", "3")]
    [(seen, seen_error)] = told
    assert (seen.id, seen.args, seen.kwargs, seen.attempt) == (None, (1,), {"key": 2}, 3)
    assert seen.name.endswith("job")
    assert seen_error is error


def test_an_async_callback_runs_for_a_function_called_inside_a_loop(failures):
    told = []

    async def tell(job, error):
        told.append(error)

    async def main():
        return discard_on(Gone, on_discard=tell)(scripted(Gone))()

    assert asyncio.run(main()) is None
    assert len(told) == 1


@both_kinds
def test_a_discarded_job_returns_none_with_one_log_line(failures, caplog, is_async):
    assert call(discard_on(Gone)(scripted(Gone, is_async=is_async))) is None
    assert failures.events == []
    assert ["was discarded" in line for line in caplog.messages] == [True]


def test_each_hidden_failure_is_one_line_of_plain_text(failures, caplog):
    call(retry_on(Flaky, wait=2, jitter=0)(scripted(Flaky("a\nb\x1b[2J http://h/?k=v"), "done")))
    [record] = caplog.records
    assert (record.name, record.levelno) == ("frequent_failure", logging.WARNING)
    assert record.message == (
        "helpers.scripted.<locals>.job failed on attempt 1, next try in 2.0 s: "
        "helpers.Flaky: a\\nb\\x1b[2J http://h/?k=[redacted]"
    )


@pytest.mark.parametrize(
    "listed",
    ["helpers.Flaky", " helpers:Flaky ", [Gone, ["helpers.Flaky"]], {Flaky}, "Exception"],
    ids=str,
)
def test_errors_may_be_named_or_nested(failures, listed):
    assert type(captured(transient(listed)(scripted(Flaky)))) is FrequentFailureError


@pytest.mark.parametrize("decorator", [transient, transient(), retry_on(attempts=1)])
def test_with_no_errors_listed_it_is_network(failures, decorator):
    captured(decorator(scripted(ConnectionResetError)))
    captured(decorator(scripted(FileNotFoundError)))
    assert [d.cause for d in failures.decisions] == ["ConnectionResetError"]


def test_when_and_unless_narrow_the_match(failures):
    rule = transient(OSError, unless=PermissionError, when=lambda error: "busy" in str(error))
    raised = [OSError("busy"), OSError("full"), PermissionError("busy")]
    assert [captured(rule(scripted(error))) is error for error in raised] == [False, True, True]


def test_the_nearest_rule_wins_and_rules_share_one_counter(failures):
    job = scripted(Flaky, Flaky, Gone)
    stacked = discard_on(Exception)(retry_on(Gone, attempts=3)(retry_on(Flaky, attempts=9)(job)))
    assert type(captured(stacked)) is Gone
    assert len(job.runs) == 3


def test_decorating_twice_leaves_the_first_as_it_was(failures):
    first = discard_on(Gone)(scripted(Flaky))
    discard_on(Flaky)(first)
    assert type(captured(first)) is Flaky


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


@pytest.mark.skipif(sys.version_info < (3, 11), reason="its futures pile up one traceback")
def test_calls_that_await_one_future_each_keep_their_own_policy(failures):
    async def main():
        shared = asyncio.ensure_future(scripted(Flaky, is_async=True)())

        async def job():
            await shared

        rules = retry_on(Flaky, attempts=1), retry_on(Flaky, attempts=3)
        await asyncio.gather(*(rule(job)() for rule in rules), return_exceptions=True)

    asyncio.run(main())
    assert [tag(event, "attempts") for event in failures.events] == ["1", "3"]


def test_a_frozen_exception_comes_out_as_itself(failures):
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    job = retry_on(Frozen, attempts=2)(scripted(error := Frozen(503)))
    assert captured(job) is error
    with attempt(2, of=2):
        assert captured(job) is error


def test_a_log_filter_that_raises_changes_nothing(failures, monkeypatch):
    monkeypatch.setattr(logging.getLogger("frequent_failure"), "filters", [lambda record: 1 / 0])
    job = scripted(Flaky)
    assert type(captured(retry_on(Flaky)(job))) is Flaky
    assert (len(job.runs), outcomes(failures.events)) == (5, ["gave_up"])


def test_one_exception_object_raised_again_is_a_new_failure(failures):
    job = scripted(Flaky("the same object"))
    decorated = retry_on(Flaky, attempts=2)(job)
    captured(decorated)
    captured(decorated)
    assert (len(job.runs), outcomes(failures.events)) == (4, ["gave_up"] * 2)


def test_the_original_keeps_its_context_inside_an_except_block(failures):
    @retry_on(Flaky, attempts=2)
    def job():
        try:
            raise OSError
        except OSError:
            raise Flaky  # noqa: B904

    try:
        raise KeyError
    except KeyError:
        assert type(captured(job).__context__) is OSError


def test_an_endless_budget_reports_early_once(failures):
    call(retry_on(Flaky, attempts=None, report_after=3)(scripted(*[Flaky] * 40, "done")))
    assert [(tag(e, "outcome"), tag(e, "attempts")) for e in failures.events] == [
        ("still_failing", "3")
    ]


@pytest.mark.parametrize(("attempts", "more"), [(3, []), (4, ["still_failing"])])
def test_giving_up_after_the_early_report_is_a_second(failures, attempts, more):
    captured(retry_on(Flaky, attempts=attempts, report_after=3)(scripted(Flaky)))
    assert outcomes(failures.events) == [*more, "gave_up"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [3, 3, 3]),
        ({"wait": timedelta(hours=2)}, [7200] * 3),
        ({"wait": "exponentially_longer"}, [3, 18, 83]),
        ({"wait": " Exponentially Longer", "max_wait": timedelta(seconds=20)}, [3, 18, 20]),
        ({"wait": lambda n: timedelta(seconds=n * 1000)}, [1000, 1800, 1800]),
        ({"wait": tenacity.wait_exponential() + tenacity.wait_fixed(1)}, [2, 3, 5]),
        ({"wait": lambda n: 1 / 0}, [3, 3, 3]),
        ({"wait": lambda n: float("nan")}, [3, 3, 3]),
    ],
)
def test_waits(failures, options, expected):
    captured(retry_on(Flaky, attempts=4, jitter=0, **options)(scripted(Flaky)))
    assert waits(failures) == expected


def test_jitter_only_lengthens(failures):
    captured(retry_on(Flaky, attempts=50, wait=100)(scripted(Flaky)))
    assert 100 <= min(waits(failures)) < max(waits(failures)) <= 115


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("120", 120),
        (" 7.5 ", 7.5),
        ("1", 3),
        ("-5", 3),
        ("soon", 3),
        ("nan", 3),
        ("inf", 3),
        ("", 3),
        ("9" * 5000, 1800),
        ("Wed, 21 Oct 2015 07:28:00 GMT", 3),
        ("Fri, 31 Dec 9999 23:59:59 GMT", 1800),
        ("Fri, 31 Dec 99999999999999999999 23:59:59 GMT", 3),
        (lambda: formatdate(time.time() + 600, usegmt=True), pytest.approx(600, abs=30)),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str) else "",
)
@responses.activate
def test_retry_after_is_a_floor(failures, header, expected):
    value = header() if callable(header) else header
    responses.get("http://localhost/", status=429, headers={"Retry-After": value})

    @retry_on(http_status(429), attempts=2, jitter=0)
    def job():
        requests.get("http://localhost/").raise_for_status()

    assert type(captured(job)) is requests.HTTPError
    assert waits(failures) == [expected]


def test_a_function_really_waits(failures, monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    settings.skip_waits = False
    call(retry_on(Flaky, wait=4, jitter=0)(scripted(Flaky, "done")))
    assert slept == [4]


def test_a_coroutine_waits_on_the_loop_and_can_be_cancelled(failures):
    settings.skip_waits = False
    job = scripted(Flaky, is_async=True)

    async def main():
        task = asyncio.create_task(retry_on(Exception, wait=600)(job)())
        while not failures.decisions:
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(main())
    assert (len(job.runs), failures.events) == (1, [])


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, StopIteration])
def test_what_ends_a_later_try_passes_through(failures, error):
    with pytest.raises(error):
        retry_on(Flaky)(scripted(Flaky, error))()


def test_a_group_is_transient_only_if_every_leaf_is(failures):
    def outcome(*members):
        job = discard_on(Gone)(transient(Flaky)(scripted(ExceptionGroup("g", members))))
        return type(captured(job))

    assert outcome(Flaky(), ExceptionGroup("g", [Flaky()])) is FrequentFailureError
    assert outcome(Gone(), Flaky()) is FrequentFailureError
    assert outcome(Gone(), Gone()) is type(None)
    assert outcome(Flaky(), ExceptionGroup("g", [KeyError()])) is ExceptionGroup


def test_methods_and_functions_keep_their_names_and_signatures(failures):
    class Client:
        @discard_on(Gone)
        def fetch(self, key: int, *, fresh=False):
            """Fetch it."""
            raise Gone

        @transient
        @classmethod
        def name(cls):
            return cls.__name__

        @transient
        async def poll(self):
            pass

    assert (Client().fetch(1), Client.name()) == (None, "Client")
    assert (Client.fetch.__name__, Client.fetch.__doc__) == ("fetch", "Fetch it.")
    assert str(inspect.signature(Client().fetch)) == "(key: int, *, fresh=False)"
    assert inspect.iscoroutinefunction(Client.poll)


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize(
    ("misuse", "fix"),
    [
        (lambda: transient(generator), "function that consumes it"),
        (lambda: retry_on(Flaky)(async_generator), "function that consumes it"),
        (lambda: transient("helpers.Nothing"), "full dotted name"),
        (lambda: transient("Flaky"), "full dotted name"),
        (lambda: transient("os.getcwd"), "not an exception class"),
        (lambda: transient(Flaky()), "class and not an instance"),
        (lambda: transient(404), "http_status"),
        (lambda: transient(lambda error: True), "when="),
        (lambda: retry_on(in_between, attempts=3), "when="),
        (lambda: transient(http_status), r"http_status\(404\)"),
        (lambda: transient([]), "at least one"),
        (lambda: transient(KeyboardInterrupt), "always passes through"),
        (lambda: transient(Flaky)(Gone), "function or a method"),
        (lambda: transient(Flaky, when=Gone), "plain function"),
        (lambda: transient(report_after=0), "from 1"),
        (lambda: retry_on(attempts=0), "from 1"),
        (lambda: retry_on(attempts="3"), "whole number"),
        (lambda: retry_on(wait=-1), "from 0 seconds"),
        (lambda: retry_on(wait="longer"), "exponentially_longer"),
        (lambda: retry_on(wait=tenacity.wait_fixed), "wait_fixed"),
        (lambda: retry_on(jitter=15), "from 0 to 1"),
        (lambda: retry_on(queue=""), "name of a queue"),
        (lambda: retry_on(on_give_up="tell"), "function of"),
        (lambda: discard_on(), "needs the errors"),
        (lambda: discard_on(generator), "needs the errors"),
        (lambda: http_status("404"), "from 100 to 599"),
        (lambda: attempt(0, of=3), "from 1"),
    ],
)
def test_misuse_fails_at_once_and_names_the_fix(misuse, fix):
    with pytest.raises((TypeError, ValueError), match=fix):
        misuse()


class TestAttempt:
    @both_kinds
    def test_a_loop_is_quiet_until_its_last_run(self, failures, is_async):
        job, raised = transient(Flaky)(scripted(Flaky, is_async=is_async)), []
        for number in (1, "2", 3):
            with attempt(number, of=3):
                raised.append(type(captured(job)))
        failures.exit()
        assert raised == [FrequentFailureError, FrequentFailureError, Flaky]
        assert [tag(event, "attempts") for event in failures.events] == ["3"]

    @pytest.mark.parametrize(("attempts", "of"), [(2, 5), (5, 2), (2, None)])
    def test_retry_on_can_only_lower_the_budget_and_offers_its_wait(self, failures, attempts, of):
        job = scripted(Flaky)
        decorated = retry_on(Flaky, attempts=attempts, wait=9, jitter=0)(job)
        with attempt(1, of=of):
            assert captured(decorated).retry_in == 9
        with attempt(2, of=of):
            assert type(captured(decorated)) is Flaky
        assert (len(job.runs), outcomes(failures.events)) == (2, ["gave_up"])

    def test_rules_on_either_side_of_another_decorator_are_the_jobs(self, failures):
        job = scripted(Flaky)
        with attempt(1, of=3):
            error = captured(discard_on(Gone)(in_between(retry_on(Flaky)(job))))
        assert (type(error), len(job.runs)) == (FrequentFailureError, 1)

    def test_a_helper_retries_alone_and_discards_alone(self, failures):
        flaky = retry_on(Flaky)(scripted(Flaky, Flaky, "done"))
        gone = discard_on(Gone)(scripted(Gone))
        with attempt(1, of=1):
            assert transient()(lambda: (flaky(), gone()))() == ("done", None)

    def test_a_job_that_calls_itself_is_its_own_helper(self, failures):
        @discard_on(Gone)
        def walk(depth):
            if not depth:
                raise Gone
            return [walk(depth - 1)]

        with attempt(1, of=1):
            assert walk(2) == [[None]]

    @pytest.mark.parametrize(("number", "expected"), [(1, []), (2, ["gave_up"])])
    def test_a_helper_that_gives_up_is_quiet_if_the_job_runs_again(
        self, failures, number, expected
    ):
        helper = retry_on(Flaky, attempts=2)(scripted(Flaky))
        with attempt(number, of=2):
            captured(transient(Flaky)(lambda: helper()))
        assert outcomes(failures.events) == expected

    @pytest.mark.parametrize(
        ("rule", "outcome"), [(transient, "unresolved"), (retry_on, "gave_up")]
    )
    def test_failures_that_a_job_logs_and_leaves_are_reported_as_it_ends(
        self, failures, rule, outcome
    ):
        helper = rule(Flaky)(scripted(Flaky))
        with attempt(1, of=9):
            transient()(lambda: [captured(helper, customer) for customer in range(3)])()
        [event] = failures.events
        assert (tag(event, "outcome"), event["contexts"]["frequent_failure"]["calls"]) == (
            outcome,
            3,
        )

    def test_a_task_that_outlives_its_job_reports_for_itself(self, failures):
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

    def test_a_helper_that_a_job_catches_for_an_hour_is_reported(self, failures, clock):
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

    def test_threads_and_tasks_each_have_their_own(self, failures):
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
        kinds = {(number, type(error)) for (_, number), error in raised.items()}
        assert kinds == {(1, FrequentFailureError), (2, Flaky)}
        assert len(failures.events) == 4
