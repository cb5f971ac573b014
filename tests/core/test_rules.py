import asyncio
import dataclasses
import logging

import pytest
from helpers import (
    Flaky,
    Gone,
    both_kinds,
    call,
    captured,
    decided,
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
    assert is_wrapper(captured(transient(listed)(scripted(Flaky))))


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


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, StopIteration])
def test_what_ends_a_later_try_passes_through(failures, error):
    with pytest.raises(error):
        retry_on(Flaky)(scripted(Flaky, error))()


def test_a_group_is_transient_only_if_every_leaf_is(failures):
    def outcome(*members):
        job = discard_on(Gone)(transient(Flaky)(scripted(ExceptionGroup("g", members))))
        error = captured(job)
        return FrequentFailureError if is_wrapper(error) else type(error)

    assert outcome(Flaky(), ExceptionGroup("g", [Flaky()])) is FrequentFailureError
    assert outcome(Gone(), Flaky()) is FrequentFailureError
    assert outcome(Gone(), Gone()) is type(None)
    assert outcome(Flaky(), ExceptionGroup("g", [KeyError()])) is ExceptionGroup


@pytest.mark.parametrize("then", ["discard", " Discard "])
def test_a_job_may_be_discarded_when_it_runs_out_of_attempts(events, failures, then):
    told = []
    rule = retry_on(Flaky, attempts=2, then=then, on_give_up=lambda job, error: told.append(error))
    assert (rule(scripted(Flaky))(), len(told), events) == (None, 1, [])
    with attempt(1, of=1):
        assert rule(scripted(Flaky))() is None
    assert decided(failures) == [("hidden", 1), ("discarded", 2), ("discarded", 1)]


@pytest.mark.parametrize("hook", ["wrapper", "original"])
def test_what_a_healed_job_met_is_news_when_another_dies_of_it(events, hook):
    error, kept = Flaky(), []
    helper = transient(Flaky)(scripted(error))

    def meets():
        try:
            helper()
        except Flaky as wrapper:
            kept.append(wrapper if hook == "wrapper" else error)
            raise

    with attempt(1, of=2):
        captured(transient(Flaky)(meets))
    captured(scripted(kept[0]))
    assert outcomes(events) == [None]
