"""Celery's `dead_queue`, and the commands `dead list` and `dead rerun`, on real workers."""

import json
import re

import pytest
from fleet import Fleet, with_own_workers


def listed(fleet, *words):
    """The task and the error's class on each line."""
    return re.findall(r"  (\w+)\[[\w-]+\]  (\w+)", fleet.celery("dead", "list", *words))


@with_own_workers(["dead"], ["celery"], [("celery", "dead quorum"), ("celery", "dead sqs early")])
def test_every_task_that_fails_for_good_is_kept_and_can_be_run_again(fleet):
    fleet.ask("send_expiring", "waits", "tick", "503")
    fleet.worker()
    sent = {
        "unlisted": ("flaky", "401,401,200"),
        "bug": ("plain", "418,200"),
        "listed": ("no_budget", "503,200"),
        "killed": ("crashes_bare", "200"),
        "discarded": ("discards", "404"),
        "heals": ("flaky", "503,200"),
    }
    for key, (job, script) in sent.items():
        fleet.send(job, key, script)
    assert "WorkerLost" in fleet.record("killed")
    fleet.until(lambda: fleet.runs("heals") == 2)
    fleet.settle(3)
    kept = [("flaky", "HTTPError"), ("plain", "KeyError"), ("no_budget", "HTTPError")]
    assert sorted(listed(fleet)) == sorted([*kept, ("crashes_bare", "JobKilledError")])
    assert fleet.celery("dead", "rerun", "--error", "httperror").startswith(
        "2 of 4 dead tasks sent"
    )
    fleet.until(lambda: fleet.runs("unlisted") == fleet.runs("listed") == 2)
    fleet.settle()
    assert listed(fleet)[-1] == kept[0]  # it has died again
    assert fleet.celery("dead", "rerun", "--task", " Flaky").startswith("1 of 3")
    fleet.until(lambda: fleet.runs("unlisted") == 3)
    fleet.settle()
    assert [fleet.runs(key) for key in sent] == [3, 1, 2, 1, 1, 2]


@with_own_workers(["dead"], ["celery"])
def test_a_listing_is_narrowed_and_keeps_arguments_and_escapes_to_itself(fleet):
    fleet.worker()
    fleet.send("says", "private", "\x1b[2Jred\nforged line password=hunter2")
    fleet.send("plain", "bug", "418")
    fleet.record("bug")
    fleet.settle(0.5)
    first, second, total = fleet.celery("dead", "list").splitlines()
    assert first.endswith(r"ValueError: \x1b[2Jred\nforged line password=[redacted]")
    assert (f"says[{fleet.ids['private']}]" in first, "private" in first) == (True, False)
    assert ("KeyError" in second, total) == (True, "2 of 2 dead tasks")
    assert "'private'" in fleet.celery("dead", "list", "--args", "--limit", "1", "--since", "1 H")
    assert fleet.celery("dead", "list", "--until", "1h") == "0 of 2 dead tasks\n"
    assert "such as 30m" in fleet.celery("dead", "rerun", "--since", "lately")
    fleet.flags = ""
    assert "dead_queue=" in fleet.celery("dead", "list")


@with_own_workers(["dead"], ["celery"], others=[("celery", "dead quorum")])
def test_a_worker_on_the_dead_queue_replays_each_once_and_loses_none(fleet):
    fleet.worker()
    fleet.ask("send_chain", ["no_budget", "heals", "503,200"], ["plain", "after", "200"])
    fleet.send("no_budget", "dies", "503,503,200")
    fleet.until(lambda: len(fleet.events()) == 2)
    fleet.settle()
    assert [fleet.runs(key) for key in ("heals", "after", "dies")] == [1, 0, 1]
    replayer = fleet.worker("critical")
    fleet.until(lambda: fleet.runs("after") and fleet.runs("dies") > 1)
    fleet.settle()
    assert [fleet.runs(key) for key in ("heals", "after", "dies")] == [2, 1, 2]
    fleet.until(lambda: fleet.ask("count_dead"))  # a kill before then would lose the task
    fleet.kill_worker(replayer)
    assert fleet.celery("dead", "rerun").startswith("1 of 1")
    fleet.until(lambda: fleet.runs("dies") == 3)


@with_own_workers([], [], others=[("celery", "dead quorum")])
def test_listing_again_and_again_does_not_wear_a_copy_out(fleet):
    fleet.worker()
    fleet.send("plain", "bug", "418")
    fleet.record("bug")
    fleet.settle(0.5)
    assert [fleet.ask("count_dead") for _ in range(25)] == [1] * 25


@pytest.mark.parametrize("narrowing", [(), ("--task", "plain")])
def test_a_copy_in_the_first_stored_form_is_listed_and_run(narrowing):
    with Fleet("celery", "dead") as fleet:
        fleet.send("plain", "old", "200")
        client = fleet.redis.client()
        message = json.loads(client.rpop("celery"))
        message["headers"]["frequent_failure_replay"] = "its-id"
        message["properties"]["delivery_info"]["routing_key"] = "critical"
        client.lpush("critical", json.dumps(message))
        assert "(time unknown)  plain[its-id]  (error unknown)" in fleet.celery("dead", "list")
        assert fleet.celery("dead", "rerun", *narrowing).startswith("1 of 1")
        fleet.worker()
        fleet.until(lambda: fleet.runs("old"))


@with_own_workers(["dead"], ["celery"])
def test_so_is_a_call_that_does_not_fit_and_one_out_of_its_own_retries(fleet):
    fleet.worker()
    fleet.ask("send_unchecked", "asks", "too few")
    fleet.send("asks", "private", "401")
    fleet.record("private")
    fleet.settle(0.5)
    assert listed(fleet) == [("asks", "TypeError"), ("asks", "MaxRetriesExceededError")]
    line = fleet.celery("dead", "list", "--error", "401 client")
    assert (line.endswith("1 of 2 dead tasks\n"), "args:" in line) == (True, False)


@with_own_workers([], [], [("celery", "dead topic exchange rabbitmq")])
def test_a_copy_is_the_message_as_it_was_sent_and_takes_none_of_its_routes(fleet):
    fleet.worker()
    fleet.until(lambda: " ready." in fleet.log())
    fleet.ask("send_in_private", "spoilt", "418,200", {"card": "4111"})
    fleet.until(lambda: "(hidden)" in fleet.celery("dead", "list", "--args"))
    assert fleet.runs("spoilt") == 1
    assert fleet.celery("dead", "rerun").startswith("1 of 1")
    fleet.until(lambda: " succeeded in " in fleet.log())
    assert (fleet.runs("spoilt"), listed(fleet)) == (2, [])


@with_own_workers(["dead logs"], ["celery"])
def test_a_chords_member_runs_again_without_its_chord(fleet):
    fleet.worker()
    fleet.ask("send_chord", ["no_budget", "member", "503,200"], ["plain", "after", "200"])
    fleet.until(lambda: "Chord '" in fleet.log())
    assert fleet.celery("dead", "rerun").startswith("1 of 1")
    fleet.until(lambda: fleet.runs("member") == 2)
    fleet.settle()
    assert (fleet.runs("after"), fleet.outcomes()) == (0, ["gave_up"])


@with_own_workers(["dead"], ["celery"])
def test_a_fault_after_a_retry_or_a_return_is_no_death_and_nor_is_a_revoke(fleet):
    fleet.worker()
    fleet.send("hooked", "heals", "503,200")
    fleet.send("hooked", "dies", "418")
    fleet.send("unstorable", "returns")
    fleet.send("lingers_bare", "revoked")
    fleet.until(lambda: fleet.runs("revoked"))
    fleet.ask("terminate", fleet.ids["revoked"])
    fleet.until(lambda: fleet.runs("heals") == 2)
    fleet.settle()
    assert re.findall(r"\[([\w-]+)\]", fleet.celery("dead", "list")) == [fleet.ids["dies"]]


@with_own_workers([], others=[("celery", "dead rabbitmq")])
@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_broker_that_blocks_a_copy_stops_no_worker(fleet, is_stopped):
    for number in range(3):
        fleet.send("plain", f"bug{number}", "418")
    fleet.send("plain", "healthy")
    fleet.broker.limit_memory(0.00001)
    try:
        worker = fleet.worker()
        fleet.until(lambda: fleet.runs("healthy"))
        assert fleet.log().count("kept only in memory") == 1
        if is_stopped:  # with or without us, it does not end until the broker lets it
            fleet.stop(worker)
    finally:
        fleet.broker.limit_memory(0.6)
    assert not is_stopped or worker.wait(60) == 0
    fleet.until(lambda: len(listed(fleet)) == 3)
