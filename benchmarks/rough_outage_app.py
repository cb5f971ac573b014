"""A Celery app whose jobs meet a shape of outage, in the way that `WAY` names."""

import os
import random
import time

import pybreaker
import redis
import requests
import sentry_sdk
from celery import Celery
from sentry_sdk.integrations.celery import CeleryIntegration

from frequent_failure import Upstream, before_send, configure, retry_on
from frequent_failure.runners.celery import install

WAY = os.environ["WAY"]
app, store = Celery(broker=os.environ["REDIS"]), redis.Redis.from_url(os.environ["REDIS"])
sentry_sdk.init(
    os.environ["DSN"],
    before_send=before_send,
    integrations=[CeleryIntegration()],
    auto_enabling_integrations=False,
)


class Noted(app.Task):
    def on_failure(self, error, id, *args):
        store.hset("dead", id, time.time())

    def on_success(self, result, id, *args):
        store.hset("done", id, time.time())


def job(url):
    requests.get(url, timeout=5).raise_for_status()


def second(url):
    job(url)


def note_a_hold(decision):
    if decision.outcome == "postponed":
        store.sadd("held", decision.job_id)


def behind_the_breaker(self, url):
    try:
        breaker.call(job, url)
    except (pybreaker.CircuitBreakerError, requests.HTTPError) as error:
        if isinstance(error, pybreaker.CircuitBreakerError):
            store.sadd("held", self.request.id)
        self.retry(countdown=random.uniform(4, 6))


shared = pybreaker.CircuitRedisStorage(pybreaker.STATE_CLOSED, store)
breaker = pybreaker.CircuitBreaker(fail_max=5, reset_timeout=7, state_storage=shared)
if WAY == "ours":
    install(app)
    configure(on_failure=note_a_hold)
for function in (job, second):
    options = {"name": function.__name__, "base": Noted}
    if WAY == "ours":
        rule = retry_on(attempts=4, wait=3, upstream=Upstream("payments", alert_after=20))
        app.task(**options)(rule(function))
    elif WAY == "stock":
        app.task(**options, autoretry_for=(requests.HTTPError,), default_retry_delay=3)(function)
    else:
        app.task(**options, bind=True, max_retries=None)(behind_the_breaker)


@app.task(name="ready")
def ready():
    store.set("ready", 1)
