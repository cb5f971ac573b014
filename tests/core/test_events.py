import json
from itertools import pairwise

import pytest
import requests
import sentry_sdk
from helpers import (
    Flaky,
    captured,
    chain,
    in_a_thread,
    kills_a_thread,
    logged,
    outcomes,
    scripted,
    tag,
    wrapper_of,
)

from frequent_failure import (
    FrequentFailureError,
    before_send,
    retry_on,
    transient,
)


@pytest.mark.parametrize("route", [captured, logged])
def test_a_failure_that_heals_is_dropped(events, failures, route):
    job = transient(Flaky)(scripted(Flaky, Flaky, "done"))
    for _ in range(3):
        route(job, "customer")
    failures.exit()
    assert events == []


@kills_a_thread
@pytest.mark.parametrize("route", [captured, logged, in_a_thread])
def test_a_report_is_sent_once_however_its_error_arrives(events, route):
    route(retry_on(Flaky, attempts=2)(scripted(Flaky)))
    assert outcomes(events) == ["gave_up"]


@kills_a_thread
@pytest.mark.parametrize("rule", [retry_on(attempts=1), transient])
def test_a_report_has_the_chain_the_job_and_no_secret(events, upstream, rule):
    secret = "hunter" + "2"
    url = upstream.url.replace("//", f"//ann:{secret}@")

    @rule
    def fetch():
        requests.get(f"{url}/a?script=drop&key={secret}")  # the line that failed

    in_a_thread(fetch)
    [event] = events
    name = f"{__name__}.{fetch.__qualname__}"
    assert event["fingerprint"] == ["frequent_failure", name, "requests.exceptions.ConnectionError"]
    assert (tag(event, "job"), tag(event, "attempts")) == (name, "1")
    assert name in event["logentry"]["formatted"]
    assert chain(event)[:3] == ["RemoteDisconnected", "ProtocolError", "ConnectionError"]
    frames = event["exception"]["values"][-1]["stacktrace"]["frames"]
    assert "the line that failed" in [f for f in frames if f.get("in_app")][-1]["context_line"]
    assert not any(frame["module"].startswith("frequent_failure") for frame in frames)
    assert secret not in json.dumps(event["exception"])


def test_a_bug_raised_while_handling_a_failure_is_sent_with_its_whole_chain(events):
    def handler():
        try:
            transient(Flaky)(scripted(Flaky))()
        except FrequentFailureError as error:
            raise KeyError("bug") from error

    captured(handler)
    [event] = events
    assert (chain(event), tag(event, "job")) == (["Flaky", "KeyError"], None)


def test_such_a_bug_keeps_what_processors_did_to_it_and_a_sound_tree(events):
    def mask(event, hint):
        event["exception"]["values"][-1]["value"] = "masked"
        return event

    inner, outer, bug = Flaky(), Flaky(), KeyError("private")
    inner.__cause__ = OSError()
    outer.__cause__ = wrapper_of(inner)
    bug.__cause__ = wrapper_of(outer)
    sentry_sdk.get_isolation_scope().add_event_processor(mask)
    captured(scripted(bug))
    values = events[0]["exception"]["values"]
    assert chain(events[0]) == ["OSError", "Flaky", "Flaky", "KeyError"]
    assert values[-1]["value"] == "masked"
    for cause, effect in pairwise(value["mechanism"] for value in values):
        assert cause.get("parent_id") == effect.get("exception_id")


@pytest.mark.parametrize("explicit", [False, True])
def test_such_a_bug_is_the_event_that_it_would_be_without_us(events, upstream, explicit):
    def fetch():
        requests.get(f"{upstream.url}/a?script=drop")

    def handler(helper):
        try:
            helper()
        except requests.ConnectionError as error:
            if explicit:
                raise KeyError("bug") from error
            return {}["bug"]

    for helper in (fetch, transient(fetch)):
        captured(handler, helper)
    for entry in (entry for event in events for entry in event["exception"]["values"]):
        for frame in entry["stacktrace"]["frames"]:
            frame["vars"] = sorted(frame["vars"])  # their values hold addresses
    stock, ours = events
    assert ours["exception"] == stock["exception"]


def test_our_log_lines_are_never_events(events):
    sentry_sdk.capture_event({"logger": "frequent_failure", "level": "warning"})
    assert events == []


def test_a_listed_error_outside_a_job_is_sent(events):
    transient(Flaky)(scripted("done"))()
    captured(scripted(Flaky))
    sentry_sdk.capture_message("hello")
    assert outcomes(events) == [None, None]


@pytest.mark.parametrize("hint", [{}, {"exc_info": None}, {"exc_info": (None,) * 3}, None])
def test_the_hook_passes_what_it_cannot_judge(hint):
    event = {"type": "check_in"}
    assert before_send(event, hint) is event


def test_a_group_of_wrappers_is_dropped_unless_it_holds_a_bug(events):
    wrapper = captured(transient(Flaky)(scripted(Flaky)))
    captured(scripted(ExceptionGroup("tasks", [wrapper])))
    assert events == []
    captured(scripted(ExceptionGroup("tasks", [wrapper, KeyError()])))
    assert outcomes(events) == [None]
