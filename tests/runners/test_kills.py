"""Real workers, killed in each way. What must follow is read from the table in the manual."""

import os
import re
import signal
import time
from contextlib import suppress

import pytest
from fleet import ROOT, Fleet, with_own_workers
from helpers import chain, tag

SET_UPS = {
    "Celery": ("celery", "logs"),
    "Celery with late acknowledgement": ("celery", "late sdk2 logs"),
    "RQ": ("rq", "logs"),
    "Dramatiq": ("dramatiq", "logs"),
    "Huey on threads": ("huey", "logs"),
    "Huey on processes": ("huey", "early sdk2 logs"),
    "arq": ("arq", "logs"),
    "Taskiq on a list": ("taskiq", "logs"),
    "Taskiq on a stream": ("taskiq", "early sdk2 logs"),
}
KILLED = "gave_up", "JobKilledError"
#: The runs and reports of a job with a retry left, and of one on its last run.
MEANINGS = {
    "Finishes": [(1, []), (1, [])],
    "Runs again": [(2, []), (2, [])],
    "Retried or reported": [(2, []), (1, [KILLED])],
    "Reported": [(1, [KILLED]), (1, [KILLED])],
    "Lost": [(1, []), (1, [])],
}


def cells():
    page = (ROOT / "docs/reference/kills.md").read_text()
    lines = (
        re.search(r"^\| Runner \|.*?\n\n", page, re.MULTILINE | re.DOTALL)[0].strip().split("\n")
    )
    (_, *ways), _, *rows = ([cell.strip(" *") for cell in line.split("|")[1:-1]] for line in lines)
    table = {name: dict(zip(ways, rest, strict=True)) for name, *rest in rows}
    for name in SET_UPS:
        for way, outcome in table[name].items():
            if outcome != "n/a":
                yield pytest.param(name, way, outcome, id=f"{name}-{way}".replace(" ", "-"))


def reports(fleet, job):
    """Sentry's own events have no tag, and count against every job."""
    events = [e for e in fleet.events() if (tag(e, "job") or job).split(".")[-1] == job]
    return [(tag(e, "outcome"), "exception" in e and chain(e)[-1]) for e in events]


def start(fleet, flags=""):
    return [fleet.worker(flags) for _ in range(2 if fleet.runner == "rq" else 1)]


def have_pids(fleet, count):
    fleet.until(lambda: fleet.redis.client().hlen("pids") == count)
    return set(map(int, fleet.redis.client().hvals("pids")))


def expire_what_the_dead_held(fleet):
    """Each runner takes from a minute to an hour to notice."""
    client = fleet.redis.client()
    for key in ("unacked_index", "rq:wip:default"):
        client.zunionstore(key, {key: 0})
    client.delete("none", *client.keys("arq:in-progress:*"))
    if client.type("taskiq") == b"stream":
        for each in client.xpending_range("taskiq", "taskiq", "-", "+", 9):
            client.xclaim("taskiq", "taskiq", "dead", 0, [each["message_id"]], idle=10**9)


def kill(fleet, workers, way, pids):
    if way == "Its process killed":
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        if fleet.runner != "dramatiq":  # whose main process then exits
            return
    for worker in workers if way in ("SIGTERM", "Forced stop") else ():
        is_cold = (way, fleet.runner) == ("Forced stop", "celery")
        worker.send_signal(signal.SIGQUIT if is_cold else signal.SIGTERM)
        if (way, fleet.runner) == ("Forced stop", "rq"):
            time.sleep(1.5)  # RQ ignores a second signal within a second
            worker.send_signal(signal.SIGTERM)
    if way == "SIGTERM":
        time.sleep(2)
        fleet.redis.client().set("go", 1)
    for worker in workers:
        if way != "SIGKILL":
            worker.wait(90)
        with suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)
    for pid in pids if (way, fleet.runner) == ("SIGKILL", "rq") else ():
        os.kill(pid, signal.SIGKILL)  # a work horse has a process group of its own
    for worker in workers:
        fleet.kill_worker(worker)


@pytest.mark.parametrize(("set_up", "way", "outcome"), list(cells()))
def test_a_job_runs_again_or_is_reported_once_as_the_manual_says(set_up, way, outcome):
    runner, flags = SET_UPS[set_up]
    with Fleet(runner, f"{flags} wide") as fleet:
        workers = start(fleet, "hasty" * (way == "Forced stop"))
        if way == "Time limit":
            fleet.send("hangs", "hangs")
            runs = {"Reported": 1, "Retried or reported": 2}[outcome]
            expected = {"hangs": (runs, [KILLED])}
        else:
            fleet.send("slow", "slow", "503:4,200")  # it meets the kill in its wait
            fleet.until(lambda: "next try in" in fleet.log())
            jobs = "lingers", "lingers_once"
            for job in jobs:
                fleet.send(job, job)
            kill(fleet, workers, way, have_pids(fleet, 2))
            fleet.redis.client().set("go", 1)
            has_ended = workers[0].returncode is not None
            if has_ended or runner == "taskiq":
                expire_what_the_dead_held(fleet)
            if has_ended:
                fleet.worker()
            fleet.send("plain", "other")  # Taskiq looks for lost jobs only after a new one
            expected = {"slow": (2, []), **dict(zip(jobs, MEANINGS[outcome], strict=True))}
        check(fleet, expected)
        runs = {job: str(runs) for job, (runs, _) in expected.items()}
        for event in fleet.events():
            assert tag(event, "attempts") == runs[tag(event, "job").split(".")[-1]]


def check(fleet, expected):
    def seen():
        return {job: (fleet.runs(job), reports(fleet, job)) for job in expected}

    def is_enough():
        pairs = zip(seen().values(), expected.values(), strict=True)
        return all(a[0] >= b[0] and len(a[1]) >= len(b[1]) for a, b in pairs)

    with suppress(AssertionError):  # the comparison says more than a timeout
        fleet.until(is_enough)
    fleet.settle()
    assert seen() == expected, fleet.log()[-6000:]
    assert " failed\nTraceback" not in fleet.log()  # how a fault of our own is logged


@with_own_workers(["late logs dead"], ["celery"], [("celery", "late rabbitmq sdk2 logs")])
def test_a_task_that_is_killed_on_every_run_stops_at_its_budget(fleet):
    fleet.worker()
    fleet.send("crashes", "crashes")
    fleet.send("crashes_on_policy", "crashes_on_policy", "200,503,200")
    check(fleet, {"crashes": (2, [KILLED]), "crashes_on_policy": (3, [KILLED])})
    assert "WorkerLostError" in fleet.record("crashes")
    assert sorted(tag(event, "attempts") for event in fleet.events()) == ["2", "3"]


@with_own_workers(["late requeue logs"], ["celery"])
def test_so_does_one_that_is_requeued_at_its_time_limit(fleet):
    fleet.worker()
    fleet.send("hangs", "hangs")
    check(fleet, {"hangs": (2, [KILLED])})


@with_own_workers(["late logs quiet"], ["celery"])
def test_a_default_takes_no_run_away_and_reports_early(fleet):
    fleet.worker()
    fleet.send("crashes_bare", "crashes_bare", "200," * 11 + "404")
    fleet.until(lambda: len(fleet.events()) >= 2)
    assert (fleet.runs("crashes_bare"), fleet.outcomes()) == (12, ["still_failing", None])


@with_own_workers(["relaunch logs"], ["celery"])
def test_so_does_celerys_own_retry_of_a_lost_task(fleet):
    fleet.worker()
    fleet.send("crashes_for_ever", "endless", "200,200,200,200,404")
    fleet.until(lambda: len(fleet.events()) >= 2)
    assert (fleet.runs("endless"), fleet.outcomes()) == (5, ["still_failing", None])


@with_own_workers(["late logs"], ["celery"])
def test_a_deploy_that_signals_every_process_spends_no_run(fleet):
    worker = fleet.worker()
    fleet.send("lingers_once", "lingers_once")
    have_pids(fleet, 1)
    os.killpg(worker.pid, signal.SIGTERM)
    worker.wait(90)
    fleet.redis.client().set("go", 1)
    expire_what_the_dead_held(fleet)
    fleet.worker()
    check(fleet, {"lingers_once": (2, [])})


@with_own_workers(["logs"], ["huey"])
def test_a_thread_does_not_finish_while_its_report_is_on_its_way(fleet):
    def answer_slowly(request, answer=fleet.sink.answer):
        fleet.redis.client().set("go", 1)
        time.sleep(1)
        return answer(request)

    fleet.sink.answer, worker = answer_slowly, fleet.worker()
    fleet.send("finishes", "finishes")
    kill(fleet, [worker], "Forced stop", have_pids(fleet, 1))
    check(fleet, {"finishes": (1, [KILLED])})
    assert fleet.runs("finishes-done") == 0


@with_own_workers(["logs wide"], ["huey"])
def test_no_report_waits_for_the_one_before_it(fleet):
    made = []

    def answer_slowly(request, answer=fleet.sink.answer):
        time.sleep(0.8)
        made.append(fleet.log().count("its worker was stopped"))
        return answer(request)

    fleet.sink.answer, worker = answer_slowly, fleet.worker()
    for job in ("finishes", "lingers_once"):
        fleet.send(job, job)
    kill(fleet, [worker], "Forced stop", have_pids(fleet, 2))
    check(fleet, {"finishes": (1, [KILLED]), "lingers_once": (1, [KILLED])})
    assert made[0] == made[-1] > 0


@with_own_workers(["logs wide"], ["huey"])
def test_nor_does_an_idle_thread_start_a_task_meanwhile(fleet):
    def answer_slowly(request, answer=fleet.sink.answer):
        fleet.send("lingers_bare", "late")
        time.sleep(1)
        return answer(request)

    fleet.sink.answer, worker = answer_slowly, fleet.worker()
    fleet.send("finishes", "finishes")
    pids = have_pids(fleet, 1)
    fleet.send("plain", "first")  # so the idle thread's wait for a task has just begun
    fleet.until(lambda: fleet.runs("first"))
    kill(fleet, [worker], "Forced stop", pids)
    assert fleet.runs("late") == 0
    fleet.worker()
    fleet.until(lambda: fleet.runs("late"))


@with_own_workers(["logs", "early logs"], ["huey"])
def test_a_task_that_exits_is_reported(fleet):
    fleet.worker()
    fleet.send("exits", "exits")
    check(fleet, {"exits": (1, [KILLED])})


@with_own_workers(["logs tardy wide"], ["taskiq"])
def test_one_that_ends_while_its_worker_shuts_down_is_not(fleet):
    worker = fleet.worker("hasty")
    fleet.send("lingers_once", "lingers_once")
    kill(fleet, [worker], "Forced stop", have_pids(fleet, 1))
    assert fleet.record("lingers_once") == "None"
    check(fleet, {"lingers_once": (1, [])})


@with_own_workers(["logs"], ["rq"])
def test_nor_a_job_that_is_deleted_while_it_runs(fleet):
    fleet.worker()
    fleet.send("lingers_once", "lingers_once")
    have_pids(fleet, 1)
    fleet.ask("delete", fleet.ids["lingers_once"])
    fleet.worker()
    fleet.send("plain", "other")
    check(fleet, {"other": (1, []), "lingers_once": (1, [])})


@with_own_workers(["logs"], ["arq"])
def test_an_interrupted_job_that_expires_is_reported(fleet):
    worker = fleet.worker()
    fleet.send("plain", "first")
    fleet.until(lambda: fleet.runs("first"))
    fleet.ask("send_expiring", "lingers", "lingers", "200")
    kill(fleet, [worker], "Forced stop", have_pids(fleet, 1))
    fleet.until(lambda: not fleet.redis.client().exists("arq:job:lingers"))
    fleet.worker()
    check(fleet, {"lingers": (1, [("gave_up", "JobExpiredError")])})


@with_own_workers(["requeue logs", "requeue early logs"], ["huey"])
def test_a_task_that_its_own_handler_requeues_is_quiet(fleet):
    worker = fleet.worker()
    fleet.send("lingers_once", "lingers_once")
    kill(fleet, [worker], "Forced stop", have_pids(fleet, 1))
    fleet.redis.client().set("go", 1)
    fleet.worker()
    check(fleet, {"lingers_once": (2, [])})


@with_own_workers(["logs"], ["rq"])
def test_an_abandoned_job_is_reported_though_a_dashboard_fails_it_and_only_with_a_rule(fleet):
    workers = start(fleet)
    for job in ("lingers_once", "lingers_bare"):
        fleet.send(job, job)
    kill(fleet, workers, "SIGKILL", have_pids(fleet, 2))
    expire_what_the_dead_held(fleet)
    fleet.ask("clean_up")
    assert "AbandonedJobError" in fleet.record("lingers_once")
    start(fleet)
    check(fleet, {"lingers_once": (1, [KILLED]), "lingers_bare": (1, [])})


@with_own_workers(["logs"], ["arq"])
def test_a_job_that_ran_out_of_its_own_retries_is_not_reported_again_as_killed(fleet):
    fleet.worker()
    fleet.send("asks_once", "asks_once", "503")
    assert "retries exceeded" in fleet.record("asks_once")
    check(fleet, {"asks_once": (1, [("gave_up", "HTTPError")])})
