"""A waiting job blocks nobody and runs once, on every broker."""

import json
import time

import kombu
from fleet import OTHER_BROKERS, with_own_workers

WAIT = 9
WAITING, LATER, UNKNOWN = ([f"{k}{n}" for n in range(11)] for k in ("waiting", "later", "new"))


def set_waiting(fleet, keys, wait):
    for key in keys:
        fleet.send("patient", key, f"429:{wait},200")
    fleet.until(lambda: fleet.log().count("failed on attempt 1") == len(keys))


def assert_each_ran_again_once(fleet, keys, wait):
    fleet.until(lambda: all(fleet.runs(key) >= 2 for key in keys))
    fleet.settle()
    for key in keys:
        first, second = fleet.upstream.hits[key]
        assert second - first >= wait


@with_own_workers(
    ["logs timeouts"], others=[(runner, f"{flags} timeouts") for runner, flags in OTHER_BROKERS]
)
def test_jobs_wait_past_the_brokers_timeout_and_a_kill_and_hold_up_no_other(fleet):
    worker = fleet.worker("old")
    for key in UNKNOWN:
        fleet.send("new", key)
    set_waiting(fleet, WAITING, WAIT)
    fleet.send("plain", "healthy")
    fleet.until(lambda: fleet.runs("healthy"))
    assert fleet.runs(WAITING[-1]) == 1
    fleet.worker()  # before the unknown jobs come round, and might be in the old one's hands
    time.sleep(1)
    fleet.kill_worker(worker)
    for key in LATER:
        fleet.send("patient", key, f"429:{WAIT},200")
    expected = {**dict.fromkeys(UNKNOWN, 1), **dict.fromkeys(WAITING, 2)}
    fleet.until(lambda: all(fleet.runs(key) >= runs for key, runs in expected.items()))
    assert_each_ran_again_once(fleet, LATER, WAIT)
    assert all(fleet.upstream.hits[key][1] - fleet.upstream.hits[key][0] >= WAIT for key in WAITING)
    # Elsewhere the kill may fall between a copy and its acknowledgement, and leave both.
    allowed = {0} if fleet.broker is fleet.redis else {0, 1}
    extra = [fleet.runs(key) - runs for key, runs in expected.items()]
    assert (set(extra) <= allowed, extra.count(0) > len(extra) / 2) == (True, True)
    assert fleet.events() == []


@with_own_workers([""], others=[(r, "rabbitmq") for r in ("celery", "dramatiq", "taskiq")])
def test_a_waiting_job_survives_a_restart_of_the_broker(fleet):
    flags = "timeouts" * (on_redis := fleet.broker is fleet.redis)  # or Celery takes an hour
    worker = fleet.worker(flags)
    set_waiting(fleet, WAITING[:3], 4)
    fleet.settle(1.5)  # RabbitMQ takes a moment to put a new queue on disk
    fleet.broker.restart(pause=2)
    # Stock workers of these may end when the broker goes.
    if fleet.runner in ("arq", "taskiq") or (fleet.runner == "celery" and on_redis):
        fleet.kill_worker(worker)
        fleet.worker(flags)
    assert_each_ran_again_once(fleet, WAITING[:3], 4)


@with_own_workers([], others=[(r, "rabbitmq limited") for r in ("celery", "taskiq")])
def test_a_user_who_may_not_declare_our_queues_is_told_and_loses_no_retry(fleet):
    fleet.worker()
    fleet.send("patient", "job", "429:3,200")
    assert_each_ran_again_once(fleet, ["job"], 3)
    assert ("RabbitMQ refused the queue" in fleet.log(), fleet.events()) == (True, [])


@with_own_workers([], others=[(r, "rabbitmq policies") for r in ("celery", "dramatiq", "taskiq")])
def test_policies_on_every_queue_lose_no_retry_and_shorten_no_wait(fleet):
    fleet.worker()
    fleet.until(lambda: fleet.send("plain", "ready") or time.sleep(0.5) or fleet.runs("ready"))
    for key in WAITING:  # one by one, since a full queue would drop them
        fleet.send("patient", key, "429:6,200")
        fleet.until(lambda: fleet.runs(key))  # noqa: B023
    assert_each_ran_again_once(fleet, WAITING, 6)
    assert fleet.events() == []


@with_own_workers([], others=[("celery", "rabbitmq")])
def test_a_retry_to_a_queue_that_was_deleted_is_reported_and_holds_up_no_other(fleet):
    fleet.worker()
    fleet.send("routed", "first", "503")
    fleet.until(lambda: "next try" in fleet.log())
    fleet.ask("delete_queue", "critical")
    fleet.send("routed", "second", "503")
    fleet.until(fleet.events)
    fleet.send("patient", "other", "429:2,200")
    assert_each_ran_again_once(fleet, ["other"], 2)
    [event] = fleet.events("second")
    assert "could not be published" in event["logentry"]["formatted"]


@with_own_workers([], others=[("celery", "sqs fifo timeouts watched")])
def test_a_fifo_queue_keeps_its_groups_and_is_given_no_copies(fleet):
    fleet.hold()
    fleet.worker("old")
    fleet.ask("send_in_group", "ann", "new", "unknown", "200")
    fleet.ask("send_in_group", "ann", "depends", "not-held", "200")
    fleet.ask("send_in_group", "bob", "patient", "retried", "503,200")
    fleet.until(lambda: fleet.runs("retried") == 2 and fleet.runs("not-held"))
    seen = [json.loads(each) for each in fleet.redis.client().lrange("saw", 0, -1)]
    groups = [each["properties"]["MessageGroupId"] for each in seen if "retried" in each["args"]]
    assert (groups, "has been unknown" in fleet.log()) == (["bob", "bob"], False)
    assert "Received unregistered task" in fleet.log()


@with_own_workers([], others=[("celery", "rabbitmq policies limited hops")])
def test_a_hop_with_no_waiting_queue_outlives_a_time_to_live(fleet):
    fleet.worker()
    fleet.until(lambda: fleet.send("plain", "ready") or time.sleep(0.5) or fleet.runs("ready"))
    fleet.send("patient", "job", "429:5,200")
    assert_each_ran_again_once(fleet, ["job"], 5)


@with_own_workers([], others=[("celery", "rabbitmq")])
def test_a_waiting_queue_that_is_deleted_is_made_again_and_left_with_its_queue(fleet):
    fleet.worker()
    set_waiting(fleet, WAITING[:3], 4)
    fleet.until(lambda: fleet.ask("scheduled") == 3)
    fleet.ask("delete_queue", "frequent_failure.waiting.celery")
    assert_each_ran_again_once(fleet, WAITING[:3], 4)
    assert fleet.ask("leave", "celery")
    with kombu.Connection(fleet.environment["BROKER"]) as connection:
        queue = kombu.Queue("frequent_failure.waiting.celery", channel=connection.default_channel)
        fleet.until(lambda: queue.queue_declare(passive=True).consumer_count == 0)


@with_own_workers([], others=[("celery", "rabbitmq")])
def test_a_broker_that_blocks_publishers_stops_no_worker(fleet):
    fleet.ask("send_waiting", "waits", "200")
    fleet.send("plain", "healthy")
    fleet.broker.limit_memory(0.00001)
    try:
        fleet.worker()
        fleet.until(lambda: fleet.runs("healthy"))
    finally:
        fleet.broker.limit_memory(0.6)
    fleet.until(lambda: fleet.ask("scheduled") == 1)
