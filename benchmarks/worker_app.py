"""One job on the runner that `RUNNER` names, with this library if `OURS` is set.

The job times its own worker, from run `WARM_UP` to run `RUNS`, and writes to `RESULT`.
"""

import asyncio
import itertools
import os
import sys
import time
from importlib import import_module

import requests
import sentry_sdk

RUNNER, URL, RESULT = os.environ["RUNNER"], os.environ["REDIS"], os.environ["RESULT"]
OURS, OUTAGE = os.environ.get("OURS"), os.environ.get("OUTAGE")
RUNS = int(os.environ["RUNS"])
WARM_UP = RUNS // 10
runs = itertools.count(1)


def work(number):
    # Successes number themselves, since RQ runs each in a new process.
    if (next(runs) if OUTAGE else number) in (WARM_UP, RUNS):
        with open(RESULT, "a") as result:
            print(time.process_time() if OUTAGE else time.time(), file=result)
    if OUTAGE:
        requests.get(OUTAGE)


async def work_async(ctx, number):
    work(number)


async def work_async_alone(number):
    work(number)


integrations, options = [], {}
if RUNNER != "taskiq":
    module = import_module(f"sentry_sdk.integrations.{RUNNER}")
    integrations = [getattr(module, f"{RUNNER.title()}Integration")()]
if OURS:
    from frequent_failure import before_send, transient

    options = {"before_send": before_send}
    install = import_module(f"frequent_failure.runners.{RUNNER}").install
    decorate = transient(report_after=None)
else:
    install, decorate = lambda *runner: None, lambda function: function
sentry_sdk.init(
    os.environ["DSN"], integrations=integrations, auto_enabling_integrations=False, **options
)

if RUNNER == "celery":
    from celery import Celery

    install(app := Celery(broker=URL))
    send = app.task(name="job")(decorate(work)).delay
elif RUNNER == "dramatiq":
    import dramatiq
    from dramatiq.brokers.redis import RedisBroker

    dramatiq.set_broker(broker := RedisBroker(url=URL))
    install(broker)
    send = dramatiq.actor(decorate(work), max_retries=None, min_backoff=1, max_backoff=1).send
elif RUNNER == "huey":
    from huey import RedisHuey

    install(huey := RedisHuey(url=URL))
    send = huey.task(retries=RUNS)(decorate(work))
elif RUNNER == "rq":
    from redis import Redis
    from rq import Queue

    install()
    REDIS_URL, job, queue = URL, decorate(work), Queue(connection=Redis.from_url(URL))

    def send(number):
        queue.enqueue("worker_app.job", number)
elif RUNNER == "arq":
    import arq

    redis = arq.connections.RedisSettings.from_dsn(URL)
    settings = {"functions": [decorate(work_async)], "redis_settings": redis, "poll_delay": 0.001}
    install(settings)
elif RUNNER == "taskiq":
    from taskiq_redis import ListQueueBroker

    install(broker := ListQueueBroker(URL))
    task = broker.task("job")(decorate(work_async_alone))


async def fill(count):
    pool = await arq.create_pool(redis) if RUNNER == "arq" else None
    for number in range(1, count + 1):
        if pool:
            await pool.enqueue_job("work_async", number)
        elif RUNNER == "taskiq":
            await task.kiq(number)
        else:
            send(number)


def main():
    asyncio.run(fill(int(sys.argv[1])))
