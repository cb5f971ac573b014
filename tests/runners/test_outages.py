"""An upstream goes down and comes back, and dead jobs are run again, on real workers."""

import sys
import time

import pytest
import rq.defaults
from fleet import OTHER_BROKERS, with_own_workers
from helpers import run_python

from frequent_failure import upstreams

KEYS = [f"job{number}" for number in range(12)]


@with_own_workers(["logs"], others=[case for case in OTHER_BROKERS if "rabbitmq" in case[1]])
def test_an_outage_kills_no_job_spends_no_attempt_and_makes_one_event(fleet):
    fleet.upstream.is_down = True
    for key in KEYS:
        fleet.send("depends", key, "200")
    fleet.worker()
    fleet.until(fleet.events)
    calls = fleet.upstream.refused
    fleet.upstream.is_down = False
    fleet.until(lambda: all(map(fleet.runs, KEYS)) and "is back" in fleet.log())
    fleet.send("depends", "poison", "500")
    fleet.until(lambda: fleet.runs("poison"))
    for number in range(3):
        fleet.send("depends", f"healthy{number}")
        fleet.settle(0.6)
    fleet.until(lambda: len(fleet.events()) > 1)
    fleet.settle()
    assert calls < 12
    assert [fleet.runs(key) for key in [*KEYS, "poison"]] == [1] * len(KEYS) + [3]
    assert fleet.outcomes() == ["upstream_down", "gave_up"]
    assert fleet.events()[1]["tags"]["frequent_failure.attempts"] == "3"
    assert fleet.log().count("payments is back after") == 1


@with_own_workers([""], ["arq", "celery", "dramatiq", "huey"])
def test_a_job_that_expires_while_it_is_held_is_reported(fleet):
    fleet.hold()
    fleet.worker()
    fleet.send("plain", "ready")
    fleet.until(lambda: fleet.runs("ready"))
    fleet.ask("send_expiring", "depends", "expires", "200")
    fleet.until(fleet.events)
    fleet.settle()
    assert (fleet.runs("expires"), fleet.outcomes()) == (0, ["gave_up"])


@with_own_workers(["logs"], others=[("celery", "rabbitmq")])
def test_a_job_alone_outlasts_its_budget_under_either_rule(fleet):
    fleet.worker()
    fleet.send("two_runs", "runners", "503,503,503,200")
    fleet.send("depends_briefly", "ours", "503")
    fleet.until(lambda: fleet.runs("runners") == 4 and len(fleet.events()) == 2)
    fleet.settle()
    assert (fleet.runs("runners"), fleet.runs("ours") > 3) == (4, True)
    assert fleet.outcomes() == ["upstream_down", "gave_up"]


@with_own_workers([""], ["arq", "celery", "dramatiq", "huey"])
def test_jobs_that_expire_in_an_outage_make_one_event(fleet):
    fleet.upstream.is_down = True
    for key in KEYS:
        fleet.send("depends_quietly", key)
    fleet.worker()
    fleet.until(lambda: "is down" in fleet.log())
    for number in range(4):
        fleet.ask("send_expiring", "depends_quietly", f"expires{number}", "200")
    fleet.until(lambda: fleet.log().count("gave up") == 4)
    fleet.settle()
    assert fleet.outcomes() == ["upstream_down"]


@with_own_workers([""], ["arq", "dramatiq", "rq"])
def test_the_recipe_reruns_dead_jobs(fleet):
    fleet.worker()
    fleet.send("no_budget", "job", "503,200")
    fleet.record("job")
    fleet.settle(0.3)
    for _ in range(2):
        result = run_python(
            f"import rerun; rerun.on_{fleet.runner}({fleet.redis.url!r})",
            PYTHONPATH=":".join(sys.path),
        )
        assert result.returncode == 0, result.stderr
        fleet.until(lambda: fleet.runs("job") > 1)
    fleet.settle()
    assert fleet.runs("job") == 2


@with_own_workers(["topic"], others=[("celery", "rabbitmq"), ("taskiq", "sentinel")])
def test_a_held_job_is_left_alone_until_it_is_woken(fleet):
    keys = [f"held{number}" for number in range(20)]
    fleet.worker()
    fleet.hold()
    for key in ["first", *keys]:
        fleet.send("depends", key)
    fleet.until(lambda: fleet.held() == 21)
    fleet.send("plain", "healthy")
    fleet.until(lambda: fleet.runs("healthy"))
    fleet.settle(3)
    assert [(fleet.runs(f"theirs-{key}"), fleet.runs(key)) for key in keys] == [(1, 0)] * 20
    waits = fleet.redis.client().zrange("frequent_failure:v1:held:payments", 0, -1, withscores=True)
    assert all(800 < until - time.time() < 960 for _, until in waits)
    if fleet.runner == "celery":
        assert fleet.ask("scheduled") == 21
    fleet.command("release", "payments")
    fleet.until(lambda: all(map(fleet.runs, keys)) and fleet.runs("first"))
    fleet.settle(1)
    assert ([fleet.runs(key) for key in keys], fleet.events()) == ([1] * 20, [])
    if fleet.runner == "celery":
        assert fleet.ask("scheduled") == 0


def hold_jobs(fleet, **scripts):
    fleet.hold()
    for key, script in scripts.items():
        fleet.send("depends", key, script)
    fleet.worker()
    fleet.until(lambda: fleet.held() == len(scripts))


@with_own_workers([""], ["celery"])
def test_a_held_job_can_be_revoked_and_a_later_retry_keeps_its_wait(fleet):
    hold_jobs(fleet, revoked="200", retried="500,200")
    fleet.until(lambda: fleet.ask("scheduled") == 2)
    fleet.ask("revoke", fleet.ids["revoked"])
    fleet.until(lambda: "flagged as revoked" in fleet.log())
    fleet.command("release", "payments")
    assert fleet.record("revoked").startswith("REVOKED")
    fleet.record("retried")
    first, second = fleet.upstream.hits["retried"]
    assert (fleet.runs("revoked"), second - first >= 1.5) == (0, True)


@with_own_workers(["soon"], ["rq"])
def test_a_held_job_keeps_its_ttl_and_leaves_nothing_behind(fleet):
    fleet.hold()
    fleet.worker()
    fleet.ids["held"] = fleet.ask("send_with_ttl", 4, "depends", "held", "200")
    fleet.until(lambda: fleet.runs("theirs-held") == 2)
    fleet.command("release", "payments")
    assert fleet.record("held").startswith("JobStatus.FINISHED")
    store = fleet.redis.client()
    ttl, meta = store.hmget(f"rq:job:{fleet.ids['held']}", "ttl", "meta")
    assert (ttl, b"frequent_failure" in meta, store.keys("*:intermediate")) == (b"4", False, [])


@with_own_workers([""], ["dramatiq"])
def test_a_job_that_was_not_run_sends_no_failure_callback(fleet):
    fleet.hold()
    fleet.ask("send_with_callback", "depends", "held", "500,200")
    fleet.worker()
    fleet.until(fleet.held)
    fleet.command("release", "payments")
    fleet.until(lambda: fleet.runs("held") == 2)
    assert fleet.runs("called-back") == 1


@with_own_workers([""], ["dramatiq"])
def test_held_jobs_hold_up_no_other_delayed_message(fleet):
    fleet.environment["dramatiq_delay_queue_prefetch"] = "2"
    hold_jobs(fleet, **dict.fromkeys(KEYS, "200"))
    fleet.send("patient", "other", "429:1,200")
    fleet.until(lambda: fleet.runs("other") == 2)


@with_own_workers(["staging"], ["celery", "dramatiq", "rq"])
def test_the_ledger_follows_the_runners_namespace(fleet):
    if fleet.runner == "rq" and not hasattr(rq.defaults, "RQ_KEY_PREFIX"):
        pytest.skip("this RQ has no prefix")
    fleet.hold()  # which is production's
    fleet.worker()
    fleet.send("depends", "runs")
    fleet.until(lambda: fleet.runs("runs"))
    fleet.command("hold", "payments", "--for", "1h", ledger="?namespace=staging:")
    fleet.settle(1)
    fleet.send("depends", "waits")
    fleet.until(lambda: fleet.redis.client().zcard("staging:frequent_failure:v1:held:payments"))
    fleet.command("release", "payments", ledger="?namespace=staging:")
    fleet.until(lambda: fleet.runs("waits"))


@with_own_workers([""], ["rq"])
def test_a_burst_wakes_the_jobs_that_another_worker_held(fleet):
    fleet.hold()
    for key in KEYS:
        fleet.send("depends", key)
    worker = fleet.worker()
    fleet.until(lambda: fleet.redis.client().zcard("rq:scheduled:default") == len(KEYS))
    fleet.stop(worker)
    fleet.until(lambda: not fleet.redis.client().keys("rq:scheduler-lock:*"))
    fleet.command("release", "payments")
    fleet.worker("burst")
    fleet.until(lambda: all(map(fleet.runs, KEYS)))


@with_own_workers([""], ["celery"])
def test_jobs_that_expire_or_are_revoked_stop_counting_as_held(fleet):
    def status():
        return [(each.state, each.held) for each in upstreams(fleet.redis.url)]

    fleet.upstream.is_down = True
    fleet.worker()
    fleet.ask("send", "plain", "first", "200")
    fleet.until(lambda: fleet.upstream.refused)
    for number in range(20):
        fleet.send("depends_quietly", f"job{number}")
    for number in range(10):
        fleet.ask("send_expiring_in", 6, "depends_quietly", f"expires{number}", "200")
    fleet.until(lambda: status() == [("down", 30)])
    fleet.until(lambda: status() == [("down", 20)], timeout=20)
    fleet.ask("revoke", list(fleet.ids.values())[::2])
    fleet.upstream.is_down = False
    fleet.until(lambda: status() == [("up", 0)], timeout=30)
