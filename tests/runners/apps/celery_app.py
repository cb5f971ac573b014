import os
import sys
import uuid

import jobs
from celery import Celery, Task, chain, chord, current_task
from celery.exceptions import Reject
from kombu import Exchange, Queue
from sentry_sdk.integrations.celery import CeleryIntegration

from frequent_failure.runners.celery import _dead, _later, install

jobs.start_sentry(CeleryIntegration(monitor_beat_tasks=True))
jobs.CONTROL += [lambda: current_task.retry(countdown=0, throw=False), Reject]


class Theirs(Task):
    def apply_async(self, *args, **options):
        """As a lock against duplicates does, it drops a copy of a running task that is no retry."""
        is_copy = options.get("task_id") and options["task_id"] == self.request.id
        return (
            None
            if is_copy and not options.get("retries")
            else super().apply_async(*args, **options)
        )

    def before_start(self, task_id, args, kwargs):
        jobs.hit(f"theirs-{args[0]}")
        jobs.saw(vars(self.request))


app = Celery(broker=jobs.BROKER, backend=os.environ.get("BACKEND", jobs.REDIS), task_cls=Theirs)
app.conf.update(result_accept_content=["json", "pickle"], worker_lost_wait=0.5)
if "quorum" in jobs.FLAGS:
    app.conf.update(task_default_queue_type="quorum", task_create_missing_queue_type="quorum")
    app.conf.broker_transport_options = {"confirm_publish": True}
if "sqs" in jobs.FLAGS:
    _later.LONGEST_COUNTDOWN = 2
    app.conf.broker_transport_options = {"is_secure": False, "wait_time_seconds": 1}
if "timeouts" in jobs.FLAGS:
    app.conf.broker_transport_options = {
        **app.conf.broker_transport_options,
        "visibility_timeout": 4,
        "unacked_restore_interval": 1,
        "unacked_restore_throttle": 1,
    }
if "staging" in jobs.FLAGS:
    app.conf.broker_transport_options = {"global_keyprefix": "staging:"}
if "topic" in jobs.FLAGS:
    topic = Exchange("tasks", type="topic")
    app.conf.task_queues = [Queue(name, topic, f"{name}.#") for name in ("first", "celery")]
    app.conf.update(task_default_exchange="tasks", task_default_exchange_type="topic")
    app.conf.task_routes = {"*": {"queue": "celery", "routing_key": "celery.job"}}
if "late" in jobs.FLAGS:
    app.conf.update(task_acks_late=True, task_reject_on_worker_lost=True)
if "relaunch" in jobs.FLAGS:
    app.conf.task_retry_on_worker_lost = True
if "requeue" in jobs.FLAGS:
    app.conf.task_acks_on_failure_or_timeout = False
if "exchange" in jobs.FLAGS:
    app.conf.task_routes["*"]["exchange"] = "tasks"
if "spawn" in jobs.FLAGS:
    app.conf.worker_pool_start_method = "spawn"
if "fifo" in jobs.FLAGS:
    app.conf.task_default_queue = "celery.fifo"
if "early" in jobs.FLAGS:
    app.conf.update(result_serializer="pickle", task_compression="gzip")


def declare(name, spec):
    function = spec._replace(is_async=False).function(name, sys.modules[__name__])
    options = {"autoretry_for": (spec.only,)} if spec.only else {}
    options["time_limit"] = spec.time_limit
    budget = None if spec.budget == jobs.ENDLESS else spec.budget - 1
    task = app.task(name=name, max_retries=budget, default_retry_delay=0, **options)(function)
    globals()[name] = task


jobs.set_up(lambda **options: install(app, **options), declare)


def send(name, *args):
    return app.tasks[name].delay(*args).id


def send_as_beat(name, *args):
    headers = {"sentry-monitor-slug": args[0], "sentry-monitor-check-in-id": uuid.uuid4().hex}
    return app.tasks[name].apply_async(args, headers=headers).id


def send_chain(first, second):
    return chain(*(app.tasks[name].si(*args) for name, *args in (first, second)))().parent.id


def send_chord(first, second):
    member, body = (app.tasks[name].si(*args) for name, *args in (first, second))
    return chord([member, app.tasks["plain"].si("other", "200")])(body).id


def send_expiring(name, *args):
    app.tasks[name].apply_async(args, expires=1.4)


def send_in_group(group, name, *args):
    return app.tasks[name].apply_async(args, MessageGroupId=group).id


def send_waiting(*args):
    app.tasks["plain"].apply_async(args, countdown=600, headers={_later.WAITS: True})


def scheduled():
    return sum(map(len, (app.control.inspect(limit=1, timeout=20).scheduled() or {}).values()))


def delete_queue(name):
    with app.connection_for_write() as connection:
        connection.default_channel.queue_delete(name)


def send_unchecked(name, *args):
    return app.send_task(name, args).id


def send_expiring_in(seconds, name, *args):
    app.tasks[name].apply_async(args, expires=seconds)


@app.task(name="asks", bind=True, max_retries=0)
def asks(self, key, script):
    try:
        jobs.hit(key, script)
    except OSError:
        raise self.retry()  # noqa: B904  (as people write it)


@app.task(name="spoils")
def spoils(key, script, order):
    order.pop("card")
    order["client"] = object()
    jobs.hit(key, script)


def _break(*args):
    raise RuntimeError("a bug in a hook")


@app.task(name="hooked", bind=True, on_retry=_break, on_failure=_break)
def hooked(self, key, script):
    try:
        jobs.hit(key, script)
    except OSError:
        raise self.retry(countdown=0)  # noqa: B904


@app.task(name="unstorable")
def unstorable(key, script):
    jobs.hit(key, script)
    return object()


def terminate(id):
    app.control.revoke(id, terminate=True, signal="SIGUSR1")


def send_in_private(*args):
    route = {"exchange": "tasks", "routing_key": "celery.job"}
    spoils.apply_async(args, argsrepr="(hidden)", **route)


def count_dead():
    with _dead.taken(app) as copies:
        return len(copies)


def record(task_id):
    result = app.AsyncResult(task_id)
    return result.ready() and f"{result.state} {result.result!r} {result.traceback}"


if __name__ == "__main__":
    jobs.serve_commands(
        send=send,
        send_expiring=send_expiring,
        send_as_beat=send_as_beat,
        send_chain=send_chain,
        send_chord=send_chord,
        record=record,
        terminate=terminate,
        send_in_private=send_in_private,
        send_unchecked=send_unchecked,
        send_expiring_in=send_expiring_in,
        count_dead=count_dead,
        revoke=app.control.revoke,
        scheduled=scheduled,
        send_waiting=send_waiting,
        leave=lambda queue: bool(
            app.control.cancel_consumer(queue, reply=True, limit=1, timeout=20)
        ),
        delete_queue=delete_queue,
        send_in_group=send_in_group,
    )
