"""An upstream goes down and comes back, and dead jobs are run again, on real workers."""

import sys

from fleet import OTHER_BROKERS, with_own_workers
from helpers import run_python

KEYS = [f"job{number}" for number in range(12)]


def hold(fleet, *command):
    words = list(command or ("hold", "payments", "--for", "5m"))
    run_python(
        f"from frequent_failure._cli import main; main({words})",
        FREQUENT_FAILURE_LEDGER=fleet.redis.url,
    )


def wait_until_put_back(fleet, times):
    store, waits = fleet.redis.client(), set()
    held = lambda: store.zrange("frequent_failure:v1:held:payments", 0, -1, withscores=True)  # noqa: E731
    fleet.until(lambda: waits.update(held()) or len(waits) > times)


def hold_a_job(fleet, put_back, script="200"):
    hold(fleet)
    fleet.send("depends", "held", script)
    fleet.worker()
    wait_until_put_back(fleet, put_back)


def delayed(fleet):
    return fleet.redis.client().zrange("frequent_failure:celery:delayed", 0, -1)


@with_own_workers(["logs"], others=[case for case in OTHER_BROKERS if "rabbitmq" in case[1]])
def test_an_outage_kills_no_job_spends_no_attempt_and_makes_one_event(fleet):
    fleet.upstream.is_down = True
    for key in KEYS:
        fleet.send("depends", key, "200")
    fleet.send("depends", "spends", "500")
    fleet.worker()
    fleet.until(fleet.events)
    calls = fleet.upstream.refused
    fleet.upstream.is_down = False
    fleet.until(lambda: all(map(fleet.runs, KEYS)) and len(fleet.events()) > 1)
    fleet.settle()
    assert calls < 12
    assert [fleet.runs(key) for key in KEYS] == [1] * len(KEYS)
    assert fleet.outcomes() == ["upstream_down", "gave_up"]
    assert fleet.events()[1]["tags"]["frequent_failure.attempts"] == "3"
    assert fleet.log().count("payments is back after") == 1


@with_own_workers([""], ["arq", "celery", "dramatiq", "huey"])
def test_a_job_that_expires_while_it_is_held_is_reported(fleet):
    hold(fleet)
    fleet.worker()
    fleet.send("plain", "ready")
    fleet.until(lambda: fleet.runs("ready"))
    fleet.ask("send_expiring", "depends", "expires", "200")
    fleet.until(fleet.events)
    fleet.settle()
    assert (fleet.runs("expires"), fleet.outcomes()) == (0, ["gave_up"])


@with_own_workers([""], ["celery"], others=[("celery", "quorum")])
def test_a_worker_on_the_dead_queue_replays_each_job_once(fleet):
    fleet.flags += " dead"
    fleet.worker()
    fleet.ask("send_chain", ["no_budget", "heals", "503,200"], ["plain", "after", "200"])
    fleet.send("no_budget", "dies", "503")
    fleet.until(lambda: len(fleet.events()) == 2)
    fleet.settle()
    assert [fleet.runs(key) for key in ("heals", "after", "dies")] == [1, 0, 1]
    fleet.worker("critical")
    fleet.until(lambda: fleet.runs("after") and fleet.runs("dies") > 1)
    fleet.settle()
    assert [fleet.runs(key) for key in ("heals", "after", "dies")] == [2, 1, 2]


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


@with_own_workers([""], ["celery", "rq"], others=[("celery", "rabbitmq"), ("celery", "sqs")])
def test_a_held_job_goes_back_without_reaching_the_process_that_would_run_it(fleet):
    hold_a_job(fleet, put_back=2)
    assert (fleet.runs("theirs-held"), fleet.runs("held")) == (1, 0)
    hold(fleet, "release", "payments")
    fleet.record("held")
    assert (fleet.runs("held"), fleet.events()) == (1, [])


@with_own_workers([""], ["celery"])
def test_a_held_job_can_be_revoked(fleet):
    hold_a_job(fleet, put_back=1)
    fleet.ask("revoke", fleet.ids["held"])
    assert fleet.record("held").startswith("REVOKED")


@with_own_workers([""], ["celery"])
def test_a_retry_is_not_held_on_its_earlier_runs_account(fleet):
    hold_a_job(fleet, put_back=1, script="503")
    hold(fleet, "release", "payments")
    [retry] = fleet.until(lambda: fleet.runs("held") and delayed(fleet))
    assert b"frequent_failure_ticket" not in retry


@with_own_workers([""], ["celery"])
def test_a_worker_that_is_killed_as_it_puts_a_job_back_leaves_one_copy(fleet):
    hold(fleet)
    fleet.send("depends", "held")
    fleet.worker("unlucky").wait(60)
    store = fleet.redis.client()
    assert (store.zcard("frequent_failure:celery:delayed"), store.hlen("unacked")) == (1, 0)


@with_own_workers(["clumsy topic"], ["celery"])
def test_a_job_that_is_put_back_stays_on_its_queue_and_runs_once_though_an_ack_fails(fleet):
    hold_a_job(fleet, put_back=3)
    assert [entry.split(b"\0")[0] for entry in fleet.until(lambda: delayed(fleet))] == [b"celery"]
    hold(fleet, "release", "payments")
    fleet.record("held")
    fleet.settle(2.5)
    assert fleet.runs("held") == 1


@with_own_workers([""], ["rq"])
def test_a_worker_that_is_stopped_as_it_puts_a_job_back_does_both(fleet):
    hold(fleet)
    fleet.send("depends", "held")
    assert fleet.worker("stopped").wait(30) == 0
    assert fleet.redis.client().zcard("rq:scheduled:default") == 1


@with_own_workers([""], ["rq"])
def test_a_held_job_keeps_its_ttl_and_leaves_nothing_behind(fleet):
    hold(fleet)
    fleet.worker()
    fleet.ids["held"] = fleet.ask("send_with_ttl", 4, "depends", "held", "200")
    wait_until_put_back(fleet, 3)
    hold(fleet, "release", "payments")
    assert fleet.record("held").startswith("JobStatus.FINISHED")
    store = fleet.redis.client()
    ttl, meta = store.hmget(f"rq:job:{fleet.ids['held']}", "ttl", "meta")
    assert (ttl, b"frequent_failure" in meta, store.keys("*:intermediate")) == (b"4", False, [])


@with_own_workers([""], ["dramatiq"])
def test_a_job_that_was_not_run_sends_no_failure_callback(fleet):
    hold(fleet)
    fleet.ask("send_with_callback", "depends", "held", "500,200")
    fleet.worker()
    wait_until_put_back(fleet, 1)
    hold(fleet, "release", "payments")
    fleet.until(lambda: fleet.runs("held") == 2)
    assert fleet.runs("called-back") == 1
