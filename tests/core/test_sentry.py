import dataclasses
import json
import logging
import sys
import threading
import uuid
from itertools import pairwise

import pytest
import requests
import sentry_sdk
import tenacity
from helpers import ExceptionGroup, Flaky, captured, chain, outcomes, run_python, scripted, tag

from frequent_failure import (
    FrequentFailureError,
    attempt,
    before_send,
    configure,
    retry_on,
    transient,
)
from frequent_failure._safety_net import MAX_HELD

HOUR = 3600
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")


def logged(job, *args):
    try:
        job(*args)
    except Exception:
        logging.getLogger("app").exception("the job failed")


def in_a_thread(job):
    thread = threading.Thread(target=job)
    thread.start()
    thread.join()


def calls(event):
    return event["contexts"]["frequent_failure"]["calls"]


@pytest.mark.parametrize("route", [captured, logged])
def test_a_failure_that_heals_is_dropped(events, failures, route):
    job = transient(Flaky)(scripted(Flaky, Flaky, "done"))
    for _ in range(3):
        route(job, "customer")
    failures.exit()
    assert events == []


@pytest.mark.parametrize("route", [captured, logged, in_a_thread])
def test_a_report_is_sent_once_however_its_error_arrives(events, route):
    route(retry_on(Flaky, attempts=2)(scripted(Flaky)))
    assert outcomes(events) == ["gave_up"]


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
    assert (chain(event), tag(event, "job")) == (
        ["Flaky", "FrequentFailureError", "KeyError"],
        None,
    )


def test_such_a_bug_keeps_what_processors_did_to_it_and_a_sound_tree(events):
    def mask(event, hint):
        event["exception"]["values"][-1]["value"] = "masked"
        return event

    inner, outer, bug = Flaky(), Flaky(), KeyError("private")
    inner.__cause__ = OSError()
    outer.__cause__ = FrequentFailureError(inner)
    bug.__cause__ = FrequentFailureError(outer)
    sentry_sdk.get_isolation_scope().add_event_processor(mask)
    captured(scripted(bug))
    values = events[0]["exception"]["values"]
    assert chain(events[0]) == ["OSError", *["Flaky", "FrequentFailureError"] * 2, "KeyError"]
    assert values[-1]["value"] == "masked"
    for cause, effect in pairwise(value["mechanism"] for value in values):
        assert cause.get("parent_id") == effect.get("exception_id")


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


class TestSafetyNet:
    def test_a_failure_that_kills_a_thread_is_reported_once_even_if_logged_first(
        self, events, failures
    ):
        def main():
            raise captured(transient(Flaky)(scripted(Flaky)))

        in_a_thread(main)
        failures.exit()
        assert (outcomes(events), chain(events[0])) == (
            ["unhandled"],
            ["Flaky", "FrequentFailureError"],
        )

    def test_each_member_of_an_unhandled_group_is_counted_once(self, events, failures):
        members = [captured(transient(Flaky)(scripted(Flaky))) for _ in range(2)]
        in_a_thread(scripted(ExceptionGroup("tasks", members)))
        failures.exit()
        assert outcomes(events) == ["unhandled"]
        if sys.version_info >= (3, 11):  # older SDKs do not look into the backport's groups
            assert chain(events[0]).count("Flaky") == 2
        assert [d.outcome for d in failures.decisions] == ["hidden"] * 2 + ["unhandled"] * 2

    def test_but_not_if_a_known_runner_will_retry(self, events):
        def main():
            with attempt(1, of=2):
                transient(Flaky)(scripted(Flaky))()

        in_a_thread(main)
        assert events == []

    @pytest.mark.parametrize("reraise", [False, True])
    @pytest.mark.parametrize("tries", [3, 10])
    def test_tenacity_giving_up_is_reported_once(self, events, failures, reraise, tries):
        retry = tenacity.retry(
            stop=tenacity.stop_after_attempt(tries),
            after=lambda state: sentry_sdk.capture_exception(state.outcome.exception()),
            reraise=reraise,
        )
        captured(retry(transient(Flaky)(scripted(Flaky))))
        failures.exit()
        assert outcomes(events) == ["gave_up" if tries == 3 else "still_failing"]
        assert chain(events[0])[0] == "Flaky"

    def test_ten_in_a_row_are_reported_and_then_each_hour(self, events, clock):
        job = transient(Flaky)(scripted(Flaky))
        for _ in range(30):
            captured(job)
        assert [tag(event, "attempts") for event in events] == ["10"]
        clock(HOUR)
        captured(job)
        captured(job)
        assert outcomes(events) == ["still_failing"] * 2

    def test_a_success_resets_the_count(self, events):
        job = transient(Flaky, report_after=3)(scripted(*[Flaky, Flaky, "done"] * 5))
        for _ in range(15):
            captured(job)
        assert events == []

    def test_an_hour_of_failures_is_reported_though_nobody_captures_them(self, events, clock):
        job = transient(Flaky)(scripted(Flaky))
        for _ in range(2):
            with pytest.raises(FrequentFailureError):
                job()
            clock(HOUR)
        assert outcomes(events) == ["still_failing"]

    def test_a_batch_that_moves_on_is_one_report_with_a_count(self, events, failures):
        job = transient(Flaky)(scripted(Flaky, "done", Flaky, Flaky, "done"))
        for customer in ("a", "b", "c", "d", "d"):
            logged(job, customer)
        failures.exit()
        failures.exit()
        assert [(tag(e, "outcome"), calls(e), chain(e)) for e in events] == [
            ("unresolved", 2, ["Flaky"])
        ]

    def test_the_first_call_an_hour_later_reports_only_what_is_that_old(self, events, clock):
        job = transient(Flaky)(scripted(Flaky, "done", Flaky, "done"))
        captured(job, "old")
        captured(job, "other")
        clock(HOUR - 10)
        captured(job, "young")
        assert events == []
        clock(10)
        captured(job, "other")
        assert [calls(event) for event in events] == [1]

    def test_arguments_are_compared_by_value_as_they_were(self, failures):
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

    def test_objects_are_compared_as_they_compare_themselves(self, failures):
        @dataclasses.dataclass
        class Order:
            number: int
            parent: object = None

        def arguments(number):
            order = Order(number)
            order.parent = order
            return order, uuid.UUID(int=1), failures.events.append

        job = transient(Flaky)(scripted(Flaky, Flaky, Flaky, "done"))
        for given in arguments(1), arguments(2), [object()], arguments(1), [object()]:
            captured(job, *given)
        failures.exit()
        assert [calls(event) for event in failures.events] == [2]

    def test_what_is_held_is_bounded_and_still_counted(self, failures, caplog):
        caplog.set_level(logging.ERROR)
        job = transient(Flaky, report_after=None)(scripted(Flaky))
        for customer in range(MAX_HELD + 50):
            try:
                job(customer)
            except FrequentFailureError as error:
                assert before_send({}, {"exc_info": (None, error, None)}) is None
        assert len(job.__frequent_failure__.watch._held) == MAX_HELD
        failures.exit()
        assert [calls(event) for event in failures.events] == [MAX_HELD + 50]


SCRIPT = """
import multiprocessing, os, sys, sentry_sdk
from concurrent.futures import ProcessPoolExecutor
from frequent_failure import before_send, retry_on, transient
sentry_sdk.init(os.environ["DSN"], before_send=before_send, auto_enabling_integrations=False)
fork = multiprocessing.get_context("fork")

@transient
def job():
    raise ConnectionError

def caught(call=job):
    try:
        call()
    except Exception:
        sentry_sdk.capture_exception()
"""
DIES = "job = retry_on(attempts=1)(job.__wrapped__)\n"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("job()", ["unhandled"]),
        ("caught()", ["unresolved"]),
        ("caught(); os.wait() if os.fork() else sys.exit()", ["unresolved"]),
        ("child = fork.Process(target=caught); child.start(); child.join()", ["unresolved"]),
        ("caught(ProcessPoolExecutor(1, fork).submit(job).result)", ["unresolved"]),
        ("ProcessPoolExecutor(1, fork).submit(job).result()", ["unhandled"]),
        (DIES + "with fork.Pool(1) as pool: caught(lambda: pool.apply(job))", ["gave_up"]),
        (DIES + "child = fork.Process(target=job); child.start(); child.join()", ["gave_up"]),
    ],
)
def test_a_process_that_ends_leaves_one_report(sink, code, expected):
    run_python(SCRIPT + code, DSN=sink.dsn)
    assert outcomes(sink.events) == expected
    assert [event["fingerprint"][1:] for event in sink.events] == [
        ["__main__.job", "ConnectionError"]
    ]


def test_importing_the_package_loads_no_third_party_package_nor_asyncio():
    result = run_python("""
        import sys
        before = set(sys.modules)
        import frequent_failure
        frequent_failure.retry_on()(frequent_failure.transient()(print))
        loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*loaded - (sys.stdlib_module_names - {"asyncio"}))
    """)
    assert result.stdout.split() == ["frequent_failure"]


class Unprintable(Flaky):
    def __str__(self):
        raise RuntimeError


class NotAGroup(Flaky):
    exceptions = 3


class Falsy(Flaky):
    __hash__ = None

    def __bool__(self):
        return False


def cycle():
    first, second = Flaky(), Flaky()
    first.__cause__, second.__cause__ = second, first
    return first


def nested(around):
    error = Flaky()
    for _ in range(3000):
        error = around(error)
    return error


def caused_by(cause):
    error = Flaky()
    error.__cause__ = cause
    return error


AWKWARD = {
    "unprintable": Unprintable,
    "not a group": NotAGroup,
    "falsy": Falsy,
    "cycle": cycle,
    "megabyte": lambda: Flaky("http://?@:" * 100_000),
    "surrogate": lambda: Flaky("\udcff\0"),
    "long chain": lambda: nested(caused_by),
    "deep group": lambda: nested(lambda error: ExceptionGroup("g", [error])),
    "wide group": lambda: ExceptionGroup("g", [Flaky() for _ in range(5000)]),
}


@pytest.mark.parametrize("make", AWKWARD.values(), ids=AWKWARD)
def test_an_awkward_error_keeps_its_outcome_and_its_report(failures, tmp_path, caplog, make):
    configure(ledger=f"sqlite:///{tmp_path}/ledger.db")
    error = make()
    job = scripted(error)
    try:
        retry_on("frequent_failure.network", Flaky, attempts=2)(job)()
    except Exception as raised:
        assert raised is error
    assert (len(job.runs), outcomes(failures.events)) == (2, ["gave_up"])
    assert len(json.dumps(failures.events)) < 200_000
    assert "ledger failed" not in caplog.text


def test_a_predicate_that_raises_is_logged_and_does_not_match(events, caplog):
    assert type(captured(transient(Flaky, when=lambda error: 1 / 0)(scripted(Flaky)))) is Flaky
    assert outcomes(events) == [None]
    assert "ZeroDivisionError" in caplog.text


def test_a_callback_or_listener_that_raises_changes_nothing(events, caplog):
    configure(on_failure=lambda decision: [][0])
    job = scripted(Flaky)
    assert type(captured(retry_on(Flaky, on_give_up=lambda job, error: 1 / 0)(job))) is Flaky
    assert (len(job.runs), outcomes(events)) == (5, ["gave_up"])
    assert "ZeroDivisionError" in caplog.text
    assert "IndexError" in caplog.text
