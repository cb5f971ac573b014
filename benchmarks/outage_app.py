"""A Celery app whose job meets an outage, in the way that `WAY` names."""

import os
import random
import time

import pybreaker
import redis
import requests
import sentry_sdk
from celery import Celery
from sentry_sdk.integrations.celery import CeleryIntegration

from frequent_failure import Upstream, before_send, retry_on, transient
from frequent_failure.runners.celery import install

WAY, URL = os.environ["WAY"], os.environ["UPSTREAM"]
app, store = Celery(broker=os.environ["REDIS"]), redis.Redis.from_url(os.environ["REDIS"])
sentry_sdk.init(
    os.environ["DSN"],
    before_send=before_send,
    integrations=[CeleryIntegration()],
    auto_enabling_integrations=False,
)
if WAY.startswith("ours"):
    install(app)


class Noted(app.Task):
    def on_failure(self, *args):
        store.rpush("dead", time.time())

    def on_success(self, *args):
        store.rpush("done", time.time())


def call():
    requests.get(URL, timeout=5).raise_for_status()


task = lambda **options: app.task(name="job", base=Noted, **{"retry_backoff": True, **options})  # noqa: E731
if WAY == "stock, 3 retries":
    task(autoretry_for=(requests.HTTPError,))(call)
elif WAY == "stock, endless retries":
    task(autoretry_for=(requests.HTTPError,), max_retries=None)(call)
elif WAY == "ours, with no upstream":
    task()(transient(call))
elif WAY == "ours":
    task()(transient(upstream=Upstream("payments", alert_after=20))(call))
elif WAY == "pybreaker, endless retries":
    # As many probes as the goal of 25 calls allows, and jobs put back about as often as ours.
    shared = pybreaker.CircuitRedisStorage(pybreaker.STATE_CLOSED, store)
    breaker = pybreaker.CircuitBreaker(fail_max=5, reset_timeout=7, state_storage=shared)

    @task(bind=True, max_retries=None)
    def guarded(self):
        try:
            breaker.call(call)
        except pybreaker.CircuitBreakerError, requests.HTTPError:
            self.retry(countdown=random.uniform(4, 6))
elif WAY == "ours, waiting":
    task()(retry_on(wait=3600)(call))
else:
    task(autoretry_for=(requests.HTTPError,), retry_backoff=False, default_retry_delay=3600)(call)


@app.task(name="other")
def other(sent):
    store.rpush("waits", time.time() - sent)
