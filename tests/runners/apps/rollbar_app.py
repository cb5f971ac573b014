"""The same jobs on the runner in RUNNER, with Rollbar hooked in as HOOK says, and no Sentry."""

import importlib
import logging
import os

import requests
import rollbar
from rollbar.logger import RollbarHandler

from frequent_failure import discard_on, http_status, network, retry_on, transient

RUNNER, HOOK, REDIS_URL = (os.environ[name] for name in ("RUNNER", "HOOK", "REDIS_URL"))

rollbar.SETTINGS["endpoint"] = os.environ["ROLLBAR_ENDPOINT"]
importlib.import_module("recipes.rollbar_filter")
if HOOK == "logging":
    logging.getLogger().addHandler(RollbarHandler(level=logging.ERROR))


def install(*app):
    if not os.environ.get("WITHOUT_INSTALL"):
        adapter = importlib.import_module(f"frequent_failure.runners.{RUNNER}")
        adapter.install(*app, default=transient())


if RUNNER == "celery":
    from celery import Celery, signals

    app = Celery(broker=REDIS_URL)
    app.conf.worker_hijack_root_logger = False
    install(app)

    @signals.task_failure.connect
    def report_failure(**details):
        if HOOK == "signal":
            rollbar.report_exc_info(extra_data=details)

    def job(function):
        options = {"max_retries": 2, "default_retry_delay": 0}
        SENDERS[function.__name__] = app.task(autoretry_for=[OSError], **options)(function).delay

elif RUNNER == "rq":
    from redis import Redis
    from rq import Queue, Retry

    install()

    def job(function):
        queue = Queue(connection=Redis.from_url(REDIS_URL))
        SENDERS[function.__name__] = lambda url: queue.enqueue(function, url, retry=Retry(2))
        return function

elif RUNNER == "dramatiq":
    import dramatiq
    from dramatiq.brokers.redis import RedisBroker

    dramatiq.set_broker(RedisBroker(url=REDIS_URL))
    install(dramatiq.get_broker())

    def job(function):
        SENDERS[function.__name__] = dramatiq.actor(function, max_retries=2, min_backoff=10).send

else:
    from huey import RedisHuey

    huey = RedisHuey(url=REDIS_URL)
    install(huey)

    def job(function):
        SENDERS[function.__name__] = huey.task(retries=2)(function)


SENDERS = {}


def get(url):
    requests.get(url, timeout=5).raise_for_status()


@job
@transient
def marked(url):
    get(url)


@job
@retry_on(network, attempts=3, wait=0)
@discard_on(http_status(410))
def with_policy(url):
    get(url)


@job
def under_default(url):
    get(url)


@job
@transient
def logs_its_error(url):
    try:
        get(url)
    except OSError:
        logging.getLogger("app").exception("The request failed")
        raise
