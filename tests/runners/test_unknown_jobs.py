"""Jobs that a worker lacks, on real workers."""

import json
import re

from fleet import HAS_CHAINS, OTHER_BROKERS, with_own_workers
from helpers import run_python, tag


def put_back(fleet):
    return fleet.log().count("has been unknown to its workers")


@with_own_workers(["logs"], others=OTHER_BROKERS)
def test_a_new_job_outlives_the_old_worker_with_its_budget_whole(fleet):
    old = fleet.worker("old")
    fleet.send("new", "new", "503,200")
    if fleet.runner in HAS_CHAINS:
        fleet.ask("send_chain", ["new", "head", "200"], ["plain", "tail", "200"])
    fleet.until(lambda: put_back(fleet) >= 2 * (1 + (fleet.runner in HAS_CHAINS)))
    fleet.send("plain", "known")
    fleet.until(lambda: fleet.runs("known"))
    assert put_back(fleet) < 12  # no busy loop
    fleet.stop(old)
    fleet.settle()
    fleet.worker()
    fleet.until(lambda: fleet.runs("new") == 2)
    if fleet.runner in HAS_CHAINS:
        fleet.until(lambda: fleet.runs("tail"))
    fleet.settle()
    assert [fleet.runs(key) for key in ("new", "head", "tail")] == [
        2,
        *[fleet.runner in HAS_CHAINS] * 2,
    ]
    assert fleet.events() == []


@with_own_workers(["early"])
def test_old_and_new_workers_together_run_each_job_once(fleet):
    keys = [f"new{number}" for number in range(8)]
    fleet.worker("old hurry")
    fleet.send("new", keys[0])
    fleet.until(lambda: put_back(fleet))
    fleet.worker("hurry")
    for key in keys[1:]:
        fleet.send("new", key)
    fleet.until(lambda: all(map(fleet.runs, keys)))
    fleet.settle()
    assert ([fleet.runs(key) for key in keys], fleet.events()) == ([1] * 8, [])


@with_own_workers(["sdk2 logs"])
def test_a_name_that_nobody_learns_is_reported_once_and_then_given_up(fleet):
    fleet.worker("old hurry impatient", KEEP="7", FREQUENT_FAILURE_LEDGER=fleet.redis.url)
    fleet.send("new", "first")
    fleet.send("new", "second")
    fleet.until(lambda: fleet.outcomes().count("gave_up") == 2)
    fleet.settle()
    assert fleet.outcomes() == ["still_failing", "gave_up", "gave_up"]
    assert all(tag(event, "job").endswith("new") for event in fleet.events())
    report = "from frequent_failure._cli import main; main(['report', '--json'])"
    [row] = json.loads(run_python(report, FREQUENT_FAILURE_LEDGER=fleet.redis.url).stdout)
    assert (row["gave_up"], row["reported"], row["hidden"] > 2) == (2, 3, True)


@with_own_workers(["sdk2 logs"])
def test_it_can_be_turned_off(fleet):
    fleet.worker("old", KEEP="null")
    fleet.send("new", "new")
    fleet.send("plain", "known")
    fleet.until(lambda: fleet.runs("known"))
    fleet.settle()
    assert (put_back(fleet), any(fleet.outcomes())) == (0, False)


def refuse_writes(fleet, refuses=True):
    fleet.redis.client().config_set("maxmemory", int(refuses))


@with_own_workers(["logs"], ["huey", "taskiq"])
def test_jobs_outlast_a_redis_that_refuses_them_for_a_while(fleet):
    keys = [f"new{number}" for number in range(10)]
    for key in keys:
        fleet.send("new", key)
    refuse_writes(fleet)
    old = fleet.worker("old hurry")
    fleet.until(lambda: re.search("consumer started|Listening started", fleet.log()))
    fleet.settle(2)
    assert put_back(fleet) == 0
    refuse_writes(fleet, False)
    fleet.until(lambda: put_back(fleet) >= len(keys))
    fleet.stop(old)
    fleet.worker()
    fleet.until(lambda: all(map(fleet.runs, keys)))
    fleet.settle()
    assert ([fleet.runs(key) for key in keys], any(fleet.outcomes())) == ([1] * 10, False)


@with_own_workers(["logs brief"], ["huey", "taskiq"])
def test_one_that_cannot_be_put_back_is_reported_and_not_hidden(fleet):
    fleet.send("new", "new")
    refuse_writes(fleet)
    fleet.worker("old")
    fleet.until(lambda: "gave_up" in fleet.outcomes())
    assert ("could not be put back" in fleet.log(), "next try" in fleet.log()) == (True, False)


@with_own_workers(["early"], ["taskiq"])
def test_a_stream_worker_that_is_putting_jobs_back_stops_when_told(fleet):
    worker = fleet.worker("old hurry")
    for number in range(200):
        fleet.send("new", f"new{number}")
    fleet.until(lambda: put_back(fleet) > 200)
    fleet.stop(worker)
    fleet.until(lambda: worker.poll() is not None)
