"""Events that a job makes itself, about an error that it lists."""

import asyncio
import logging

import pytest
import sentry_sdk
from helpers import (
    Flaky,
    Gone,
    call,
    captured,
    chain,
    in_a_thread,
    kills_a_thread,
    outcomes,
    scripted,
)
from loopback import wait_for
from sentry_sdk.integrations.asyncio import AsyncioIntegration

from frequent_failure import attempt, before_send, discard_on, retry_on, transient
from frequent_failure._filter.waiting import MAX_EVENTS, MAX_SECONDS

log = logging.getLogger("app")
CAPTURES = {
    "log.exception": lambda error: log.exception("it failed"),
    "capture_exception": sentry_sdk.capture_exception,
    "both": lambda error: (log.exception("it failed"), sentry_sdk.capture_exception()),
    "str": lambda error: log.error("it failed: %s", error),
    "repr": lambda error: log.error(f"it failed: {error!r}"),
    "message": lambda error: sentry_sdk.capture_message(f"it failed: {error}"),
}
each_capture = pytest.mark.parametrize("capture", CAPTURES.values(), ids=CAPTURES)


def capturing(work, capture=CAPTURES["log.exception"], then=None):
    def job():
        try:
            return work()
        except Flaky as error:
            capture(error)
            if then is None:
                raise
            return then(error)

    return job


def run_four_times(job):
    for number in range(1, 5):
        with attempt(number, of=4):
            if not isinstance(captured(job), Exception):
                break


@each_capture
@pytest.mark.parametrize("rule", [transient(Flaky), retry_on(Flaky)])
@pytest.mark.parametrize(("last", "expected"), [("done", []), (Flaky, ["gave_up"])])
def test_a_job_that_captures_and_raises_makes_one_decision(
    events, failures, capture, rule, last, expected
):
    run_four_times(rule(capturing(scripted(Flaky, Flaky, last), capture)))
    failures.exit()
    assert outcomes(events) == expected


def test_so_does_one_that_retries_in_process_or_is_discarded(events):
    captured(retry_on(Flaky)(capturing(scripted(Flaky))))
    captured(discard_on(Flaky)(capturing(scripted(Flaky))))
    assert outcomes(events) == ["gave_up"]


def test_so_does_one_that_raises_its_own_error_from_it(events):
    def wrap(error):
        raise Gone from error

    run_four_times(transient(Flaky, Gone)(capturing(scripted(Flaky), then=wrap)))
    assert outcomes(events) == ["gave_up"]


def comparable(event):
    for entry in event.get("exception", {}).get("values", []):
        for frame in entry["stacktrace"]["frames"]:
            frame["vars"] = sorted(frame["vars"])
    moving = ("event_id", "timestamp", "breadcrumbs")
    return {key: value for key, value in event.items() if key not in moving}


@each_capture
def test_what_a_job_swallows_goes_out_as_it_would_have(events, capture):
    def capture_in_a_scope(error):
        with sentry_sdk.new_scope() as scope:
            scope.set_tag("customer", "ann")
            scope.add_event_processor(lambda event, hint: {**event, "level": "fatal"})
            capture(error)

    for rule in (lambda job: job, transient(Flaky)):
        rule(capturing(scripted(Flaky), capture_in_a_scope, lambda error: "fallback"))()
    stock, ours = events
    assert comparable(ours) == comparable(stock)


@kills_a_thread
def test_a_message_keeps_the_stack_that_it_was_made_on(events):
    sentry_sdk.get_client().options["attach_stacktrace"] = True
    in_a_thread(transient(Flaky)(capturing(scripted(Flaky), CAPTURES["message"], str)))
    frames = events[0]["threads"]["values"][0]["stacktrace"]["frames"]
    assert [frame["function"] for frame in frames][-2:] == ["job", "<lambda>"]


def test_it_passes_through_the_rest_of_the_users_hook(failures):
    def theirs(event, hint):
        return (event := before_send(event, hint)) and {**event, "user": {"id": "masked"}}

    sentry_sdk.get_client().options["before_send"] = theirs
    transient(Flaky)(capturing(scripted(Flaky), sentry_sdk.capture_exception, str))()
    assert [event["user"] for event in failures.events] == [{"id": "masked"}]


def test_it_goes_out_if_the_job_fails_of_something_else(events):
    with attempt(1, of=2):
        captured(transient(Flaky)(capturing(scripted(Flaky), then=lambda error: {}["bug"])))
    assert [chain(event) for event in events] == [["Flaky"], ["Flaky", "KeyError"]]


def test_any_other_message_goes_straight_through(events):
    def capture(error):
        log.error("the order is stuck")
        assert len(events) == 1

    with attempt(1, of=2):
        assert isinstance(captured(transient(Flaky)(capturing(scripted(Flaky), capture))), Flaky)
    assert len(events) == 1


@pytest.mark.parametrize("in_a_job", [False, True])
def test_a_helpers_event_is_owed_if_its_caller_swallows_the_failure(events, failures, in_a_job):
    helper = transient(Flaky)(capturing(scripted(Flaky)))
    caller = capturing(helper, str, str)
    run_four_times(transient(Flaky)(caller)) if in_a_job else caller()
    failures.exit()
    assert outcomes(events) == ["unresolved"]


def test_what_waits_is_bounded_in_number_and_time(events, clock):
    @transient(Flaky)
    def poll():
        for _ in range(MAX_EVENTS + 5):
            capturing(scripted(Flaky), CAPTURES["message"], str)()
        assert len(events) == 5
        clock(MAX_SECONDS)
        wait_for(lambda: len(events) == MAX_EVENTS + 5)

    poll()
    assert len(events) == MAX_EVENTS + 5


@pytest.mark.parametrize("decorate", [lambda work: work, transient(Flaky)])
def test_asyncios_integration_makes_no_event_of_its_own(events, failures, decorate):
    work = decorate(scripted(Flaky, is_async=True))

    @retry_on(Flaky, attempts=3)
    async def job():
        AsyncioIntegration.setup_once()
        await asyncio.gather(work())

    sentry_sdk.get_client().integrations["asyncio"] = AsyncioIntegration()
    with pytest.raises(Flaky):
        call(job)
    failures.exit()
    assert outcomes(events) == ["gave_up"]


@pytest.fixture
def check_ins(events, monkeypatch):
    transport, seen = sentry_sdk.get_client().transport, []
    original = transport.capture_envelope

    def capture_envelope(envelope):
        seen.extend(i.payload.json["status"] for i in envelope.items if i.type == "check_in")
        original(envelope)

    monkeypatch.setattr(transport, "capture_envelope", capture_envelope)
    return lambda: [status for status in seen if status != "in_progress"]


monitor = sentry_sdk.monitor("nightly")
PLACES = {
    "inside": lambda rule, job: rule(monitor(job)),
    "between": lambda rule, job: transient(Gone)(monitor(rule(job))),
    "outside": lambda rule, job: monitor(rule(job)),
}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_only_the_last_attempt_fails_its_check_in(check_ins, place):
    run_four_times(place(transient(Flaky), scripted(Flaky)))
    assert check_ins() == ["ok", "ok", "ok", "error"]


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_a_bug_or_a_failure_that_nobody_promises_to_retry_fails_it(check_ins, place):
    captured(place(transient(Flaky), scripted(KeyError)))
    captured(place(transient(Flaky), scripted(Flaky)))
    assert check_ins() == ["error", "error"]
