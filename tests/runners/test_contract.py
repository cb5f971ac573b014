"""One contract for every adapter. The jobs are in `apps/jobs.py`."""

import os
import signal
from importlib.metadata import version
from itertools import pairwise
from typing import NamedTuple

import pytest
from fleet import HAS_CHAINS, OTHER_BROKERS, RUNNERS, Fleet, each, with_own_workers
from helpers import chain, tag

from frequent_failure._ledger import open_ledger

SET_UPS = ["", "logs integration early", "sdk2 logs", "sdk2 integration early"]
HAS_FILTERS = {"celery", "dramatiq", "taskiq"}
DEAD, EARLY = "gave_up", "still_failing"


class Row(NamedTuple):
    job: str
    script: str
    runs: int
    outcomes: list


ROWS = {
    "heals": Row("flaky", "503,drop,200", 3, []),
    "never-heals": Row("flaky", "503", 4, [DEAD]),
    "no-budget": Row("no_budget", "503", 1, [DEAD]),
    "long-budget-dies": Row("long", "503", 4, [EARLY, DEAD]),
    "endless-budget": Row("endless", "503,503,503,200", 4, [EARLY]),
    "filter-names-original": Row("filtered", "503", 4, [DEAD]),
    "filter-names-wrapper": Row("filtered_wrapper", "503", 4, [DEAD]),
    "filter-leaves-it-out": Row("filtered_out", "503", 1, [DEAD]),
    "policy-above-budget": Row("policy_small", "503", 3, [DEAD]),
    "policy-below-budget": Row("policy_large", "503", 3, [DEAD]),
    "policy-on-coroutine": Row("policy_async", "503", 3, [DEAD]),
    "policy-adds-nothing-to-budget": Row("stacked", "429,429,429,503", 4, [DEAD]),
    "not-sent": Row("charges", "429,429,200", 3, []),
    "wait": Row("waits", "503,200", 2, []),
    "retry-after": Row("patient", "429:3,200", 2, []),
    "discard": Row("discards", "404", 1, []),
    "helper-heals": Row("helped_with_a_rule", "503,200", 2, []),
    "helper-dies": Row("helped_with_a_rule", "503", 4, [DEAD]),
    "helper-adds-no-run": Row("helped", "503", 4, [DEAD]),
    # Alone on its upstream, a job outlives its attempts, but only one that may run twice.
    "helper-adds-no-wait": Row("helped_once", "429:1", 1, [DEAD]),
    "one-attempt": Row("one_attempt", "429:1", 1, [DEAD]),
    "one-run": Row("one_run", "429:1", 1, [DEAD]),
    "two-runs": Row("two_runs", "429:1,503,200", 3, []),
    "captures-and-heals": Row("captures", "503,503,200", 3, []),
    "captures-and-dies": Row("captures", "503", 4, [DEAD]),
    "ends-with-a-signal": Row("abandons", "503", 2, [DEAD]),
    "helper-gives-up": Row("helper_gives_up", "503", 2, [DEAD]),
}


def rows_for(runner):
    # Before 0.13 a Taskiq task has no filter of its own.
    has_filters = runner in HAS_FILTERS and (runner, version(runner)[:4]) != ("taskiq", "0.12")
    rows = {k: row for k, row in ROWS.items() if has_filters or "filter" not in k}
    if runner in ("celery", "arq"):  # which retry only when asked
        rows["helper-adds-no-run"] = Row("helped", "503", 1, [DEAD])
    return rows


@pytest.fixture(scope="module", params=each(SET_UPS, others=OTHER_BROKERS))
def ran(request):
    """A fleet that has run every row."""
    with Fleet(*request.param) as fleet:
        rows = rows_for(fleet.runner)
        fleet.worker()
        for key, row in rows.items():
            fleet.send(row.job, key, row.script)
        fleet.send("steers", "control-flow", "503,200")
        if fleet.runner in HAS_CHAINS:
            for key, job, script in ("stops", "discards", "404"), ("goes-on", "flaky", "503,200"):
                fleet.ask("send_chain", [job, key, script], ["plain", f"after-{key}", "200"])
        if fleet.runner == "celery":
            for key, job, script in CHORDS:
                fleet.ask("send_chord", [job, key, script], ["plain", f"after-{key}", "200"])
        fleet.until(lambda: all(fleet.runs(key) >= row.runs for key, row in rows.items()))
        fleet.until(
            lambda: all(len(fleet.events(k)) >= len(row.outcomes) for k, row in rows.items())
        )
        fleet.settle()
        yield fleet


CHORDS = [
    ("chord-heals", "flaky", "503,200"),
    ("chord-discards", "discards", "404"),
    ("chord-dies", "no_budget", "503"),
]


def test_each_row_has_its_runs_and_events(ran):
    rows = rows_for(ran.runner)
    assert {key: (ran.runs(key), ran.outcomes(key)) for key in rows} == {
        key: (row.runs, row.outcomes) for key, row in rows.items()
    }


def test_there_is_no_other_event(ran):
    expected = sum(len(row.outcomes) for row in rows_for(ran.runner).values())
    titles = [event.get("logentry") or chain(event) for event in ran.events()]
    assert len(titles) == expected + (ran.runner == "celery"), titles  # its chord that dies
    assert " failed\nTraceback" not in ran.log()  # how a fault of our own is logged


def test_a_report_is_the_original_error_and_names_the_job(ran):
    [event] = ran.events("never-heals")
    assert (chain(event), tag(event, "attempts")) == (["HTTPError"], "4")
    assert tag(event, "job").endswith("flaky")
    assert event["exception"]["values"][0]["value"].endswith("?script=[redacted]")
    frames = event["exception"]["values"][0]["stacktrace"]["frames"]
    assert [frame["function"] for frame in frames][-3:] == ["flaky", "hit", "raise_for_status"]


def test_the_runners_own_record_names_the_real_cause(ran):
    for key in ("never-heals", "policy-below-budget"):
        record = ran.record(key)
        assert "HTTPError" in record
        assert "FrequentFailureError" not in record
        keeps_no_traceback = ran.runner in ("arq", "taskiq") or "NoneType: None" in record  # Huey 2
        assert "raise_for_status" in record or keeps_no_traceback


def test_each_hidden_failure_is_one_log_line(ran):
    ours = [line for line in ran.log().splitlines() if "next try" in line]
    for key, lines in ("never-heals", 3), ("helper-dies", 3), ("no-budget", 0):
        assert sum(f"/{key}?script=[redacted]" in line for line in ours) == lines
        assert sum(f"[{ran.ids[key]}] failed on" in line for line in ours) == lines


def test_the_ledger_is_the_runners_own_redis(ran):
    dead = [row.gave_up for row in open_ledger(ran.redis.url).read(0) if row.job.endswith("flaky")]
    assert sum(dead) == (ran.broker is ran.redis or ran.runner == "celery")


def test_callbacks_are_told_once(ran):
    told = {key: len(hits) for key, hits in ran.upstream.hits.items() if key.startswith("told-")}
    for key in ("policy-above-budget", "policy-below-budget", "policy-on-coroutine"):
        assert told[f"told-{key}-3-HTTPError-True"] == 1
    assert told["told-discard-1-HTTPError-True"] == 1


@pytest.mark.parametrize("key", ["wait", "retry-after"])
def test_a_wait_is_kept_and_holds_no_worker(ran, key):
    [(first, second)] = pairwise(ran.upstream.hits[key])
    assert second - first >= 3
    others = [
        at
        for name, hits in ran.upstream.hits.items()
        if name not in (key, f"theirs-{key}")
        for at in hits
    ]
    assert any(first < at < first + 3 for at in others)


def test_a_discarded_job_is_final_and_stops_its_chain(ran):
    assert ran.record("discard")
    if ran.runner in HAS_CHAINS:
        assert [ran.runs(key) for key in ("stops", "after-stops", "after-goes-on")] == [1, 0, 1]
    if ran.runner == "celery":
        assert [ran.runs(f"after-{key}") for key, *_ in CHORDS] == [1, 0, 0]


def test_control_flow_passes_through_and_the_users_own_hooks_still_run(ran):
    expected = 1 if ran.runner == "taskiq" else 2  # Taskiq's only withholds the result
    assert ran.runs("control-flow") == expected
    assert ran.runs("theirs-heals") == 3


def summary(fleet, key):
    return fleet.runs(key), [
        (chain(e), tag(e, "job"), e.get("fingerprint")) for e in fleet.events(key)
    ]


@with_own_workers()
def test_a_bug_and_an_undecorated_job_are_as_without_us(fleet):
    for flags, bug_in in ("forgotten", "plain"), ("", "flaky"):
        worker = fleet.worker(flags)
        fleet.send(bug_in, f"bug-{flags}", "418")
        fleet.send("plain", f"undecorated-{flags}", "503")
        fleet.until(lambda: fleet.runs(f"undecorated-{flags}") and fleet.runs(f"bug-{flags}"))  # noqa: B023
        fleet.settle()
        fleet.kill_worker(worker)
    for key in ("bug", "undecorated"):
        assert summary(fleet, f"{key}-") == summary(fleet, f"{key}-forgotten")


#: The SDK has no integration for the runner, so only the safety net tells of a job that died.
UNWATCHED = [("dramatiq", "early"), ("taskiq", "early"), ("taskiq", "sdk2 logs")]


def run_until_dead(fleet):
    """On a worker with no `install`. Return the runs that each job should have had."""
    asks = fleet.runner in ("celery", "arq")  # without us these do not retry at all
    expected = {"flaky": 1 if asks else 4}
    if fleet.runner in HAS_FILTERS:
        expected |= {"filtered": 4, "filtered_wrapper": 4}
    for job in expected:
        fleet.send(job, job, "503")
    fleet.until(lambda: all(fleet.runs(job) >= expected[job] for job in expected))
    return expected


@with_own_workers()
def test_forgetting_install_costs_no_retry_and_no_report(fleet):
    # No signal is sent, since a worker may run for weeks without one.
    fleet.worker("forgotten" + " unheld" * ((fleet.runner, fleet.flags) in UNWATCHED))
    expected = run_until_dead(fleet)
    fleet.until(lambda: all(fleet.events(job) for job in expected))
    fleet.settle()
    assert {job: fleet.runs(job) for job in expected} == expected
    warnings = fleet.log().count(f"from frequent_failure.runners.{fleet.runner} import install")
    assert warnings == (4 if fleet.runner == "rq" else 1)  # once in each process


@with_own_workers([], others=UNWATCHED)
def test_nor_does_stopping_that_worker_while_the_safety_net_holds_the_reports(fleet):
    worker = fleet.worker("forgotten")
    expected = run_until_dead(fleet)
    fleet.settle()
    os.killpg(worker.pid, signal.SIGTERM)
    fleet.until(lambda: all(fleet.events(job) for job in expected))
    assert {job: fleet.runs(job) for job in expected} == expected


@with_own_workers(["early"], [runner for runner in RUNNERS if runner != "huey"])
def test_a_retry_lands_in_its_queue(fleet):
    fleet.worker()
    fleet.send("routed", "routed", "503,200")
    fleet.until(lambda: fleet.runs("routed"))
    fleet.settle(2)
    assert fleet.runs("routed") == 1
    fleet.worker("critical")
    fleet.until(lambda: fleet.runs("routed") == 2)
    fleet.settle()
    assert (fleet.runs("routed"), fleet.events()) == (2, [])


@with_own_workers()
def test_a_retry_that_cannot_be_published_is_reported(fleet):
    fleet.worker()
    fleet.send("sabotaged", "sabotaged", "503")
    fleet.until(fleet.events)
    fleet.settle()
    if fleet.runner == "arq":  # the job has never left its queue, and the worker dies loudly
        assert fleet.redis.client().zscore("arq:queue", "sabotaged")
        return
    reports = [event for event in fleet.events() if tag(event, "outcome")]
    assert [(tag(event, "outcome"), chain(event)) for event in reports] == [(DEAD, ["HTTPError"])]
    assert "could not be published" in reports[0]["logentry"]["formatted"]


@with_own_workers(["sdk2 logs timeouts"])
def test_a_worker_killed_between_attempts_loses_neither_the_job_nor_its_count(fleet):
    worker = fleet.worker()
    fleet.send("slow", "slow", "503:5,503")
    fleet.until(lambda: "next try in" in fleet.log())
    fleet.settle(0.7)
    fleet.kill_worker(worker)
    fleet.worker()
    fleet.until(fleet.events)
    fleet.settle()
    assert (fleet.runs("slow"), fleet.outcomes()) == (3, [DEAD])


@with_own_workers(["spawn logs"], ["celery"])
def test_children_that_are_spawned_keep_the_contract(fleet):
    fleet.worker()
    fleet.ask("send_chain", ["discards", "stops", "404"], ["plain", "after", "200"])
    fleet.send("flaky", "dies", "503")
    fleet.until(fleet.events)
    fleet.settle()
    assert [fleet.runs(key) for key in ("stops", "after", "dies")] == [1, 0, 4]
    assert fleet.outcomes() == [DEAD]
