"""Installing changes nothing that the broker sees, and a stock worker can take over at any time."""

import json
import re
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime

from fleet import APPS, with_own_workers

WRITES = {"LPUSH", "RPUSH", "XADD", "ZADD", "ZINCRBY", "HSET", "SET", "SETEX", "PSETEX", "HDEL"}
#: The ledger, and the counts of a job's runs that lie beside it on Huey and RQ.
OURS = re.compile(r"frequent_failure:(v1|runs|postponed|unknown_since):|:frequent_failure\b")


def blurred(text):
    """Less the ids, times and names of workers, which differ from run to run."""
    return re.sub(r"[0-9a-f]{8}[-0-9a-f]*|\d{2,}|(?<=worker)\d|(?<=[:.])\d", "#", text)


def what_the_broker_gets(fleet, flags):
    """The messages that a worker is given, and the keys that are written, less our own records."""
    store, written = fleet.redis.client(), set()
    store.flushall()
    fleet.upstream.hits.clear()

    def watch(monitor):
        for line in monitor.listen():
            command, key, *_ = [*line["command"].split(), ""]
            if key == "enough":
                return
            if command.upper() in WRITES and not OURS.search(line["command"]):
                written.add((command.upper(), blurred(key)))

    jobs = ("retries_itself", "heals", "503,503,200"), ("retries_itself", "dies", "503")
    jobs += (("asks_itself", "asks", "503,200"),)
    with fleet.redis.client(encoding_errors="replace", socket_timeout=None).monitor() as monitor:
        (watcher := threading.Thread(target=watch, args=[monitor])).start()
        worker = fleet.worker(flags)
        for job in jobs:
            fleet.send(*job)
        fleet.record("dies")
        fleet.until(lambda: fleet.runs("asks"))
        fleet.settle(1)
        store.get("enough")
        watcher.join()
    fleet.kill_worker(worker)
    return sorted(blurred(each.decode()) for each in store.lrange("saw", 0, -1)), written


@with_own_workers(["watched"])
def test_the_broker_gets_the_same_with_a_default_as_without_the_library(fleet):
    stock = what_the_broker_gets(fleet, "stock")
    assert len(stock[0]) >= (4 if fleet.runner == "arq" else 8)
    assert what_the_broker_gets(fleet, "default") == stock


@with_own_workers(
    ["soon"], others=[(runner, "rabbitmq soon") for runner in ("celery", "dramatiq", "taskiq")]
)
def test_a_stock_worker_takes_the_jobs_that_were_waiting(fleet):
    fleet.hold()
    worker = fleet.worker("old", FREQUENT_FAILURE_LEDGER=fleet.redis.url)
    fleet.send("depends", "held")
    fleet.send("new", "unknown")
    fleet.send("patient", "retried", "429:8,200")
    fleet.until(lambda: fleet.held() and fleet.log().count("next try in") >= 2)
    fleet.settle(0.5)
    fleet.stop(worker)
    if fleet.runner == "rq":  # once it has signed off, even a stock one may take a minute to exit
        fleet.until(lambda: not fleet.redis.client().exists("rq:workers"))
    else:
        worker.wait(60)
    if fleet.runner == "taskiq":
        drain = [sys.executable, "-m", "frequent_failure.runners.taskiq", "drain"]
        environment = {**fleet.environment, "FLAGS": fleet.flags}
        subprocess.run([*drain, "taskiq_app:broker"], env=environment, cwd=APPS, check=True)
    fleet.worker("stock")
    fleet.until(lambda: fleet.runs("held") and fleet.runs("unknown") and fleet.runs("retried") > 1)
    fleet.settle(1)
    assert ([fleet.runs(key) for key in ("held", "unknown", "retried")], fleet.events()) == (
        [1, 1, 2],
        [],
    )


@with_own_workers([""], ["celery"])
def test_tasks_in_the_sorted_set_of_stored_format_1_run_once_when_due(fleet):
    store = fleet.redis.client()

    def as_stored_then(key):
        fleet.send("plain", key)
        message = json.loads(store.lpop("celery"))
        message["headers"]["frequent_failure_waits"] = True
        message["headers"]["frequent_failure_ticket"] = f"{time.time()} 21600.0 payments"
        return message

    def add(message, due):
        message["headers"]["eta"] = datetime.fromtimestamp(due, UTC).isoformat()
        store.zadd("frequent_failure:celery:delayed", {f"celery\0{json.dumps(message)}": due})

    overdue, distant, later = map(as_stored_then, ("overdue", "distant", "later"))
    add(overdue, time.time() - 60)
    add(distant, time.time() + 600)
    fleet.worker(), fleet.worker()
    fleet.until(lambda: fleet.runs("overdue"))
    add(later, due := time.time() + 4)  # by an older worker that is still running
    fleet.until(lambda: fleet.runs("later"))
    fleet.settle()
    assert [fleet.runs(key) for key in ("overdue", "distant", "later")] == [1, 0, 1]
    assert fleet.upstream.hits["later"][0] >= due
    assert (store.exists("frequent_failure:celery:delayed"), store.hlen("unacked")) == (0, 1)
