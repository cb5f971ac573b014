"""An upstream goes down and comes back, and dead jobs are run again, on real workers."""

import sys

from fleet import OTHER_BROKERS, with_own_workers
from helpers import run_python

KEYS = [f"job{number}" for number in range(12)]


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
    hold = "from frequent_failure._cli import main; main(['hold', 'payments', '--for', '1m'])"
    run_python(hold, FREQUENT_FAILURE_LEDGER=fleet.redis.url)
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
