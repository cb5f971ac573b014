import sys
from datetime import datetime, timedelta

import jobs
from huey import RedisHuey
from huey.exceptions import CancelExecution, RetryTask
from sentry_sdk.integrations.huey import HueyIntegration

from frequent_failure.runners.huey import install

jobs.start_sentry(HueyIntegration())
jobs.CONTROL += [RetryTask, CancelExecution]
del jobs.JOBS["routed"]  # refused as it is declared

huey = RedisHuey(url=jobs.REDIS)
huey.store_intermediate_errors = False
huey.pre_execute("theirs")(lambda task: jobs.hit(f"theirs-{task.args[0]}"))
huey.pre_execute("saw")(lambda task: jobs.saw(huey._registry.create_message(task)))
tasks = {}
if "requeue" in jobs.FLAGS:  # as Huey's manual advises
    huey.signal("interrupted")(lambda signal, task: huey.enqueue(task))


def declare(name, spec):
    function = spec._replace(is_async=False).function(name, sys.modules[__name__])
    function.__module__ = "huey_app"
    options = {"timeout": spec.time_limit} if spec.time_limit else {}
    tasks[name] = huey.task(retries=spec.budget - 1, **options)(function)


jobs.set_up(lambda **options: install(huey, **options), declare)


def send(name, *args):
    return tasks[name](*args).id


def send_chain(first, second):
    head = tasks[first[0]].s(*first[1:]).then(tasks[second[0]], *second[1:])
    huey.enqueue(head)
    return head.id


def send_expiring(name, *args):
    tasks[name](*args, expires=datetime.now() + timedelta(seconds=1.4))


def record(task_id):
    found = huey.get(task_id, peek=True)
    return found and str(found.metadata)


if __name__ == "__main__":
    jobs.serve_commands(
        send=send, send_expiring=send_expiring, send_chain=send_chain, record=record
    )
