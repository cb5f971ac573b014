"""The jobs, and also the worker's settings module: `rq worker -c rq_jobs`."""

import os

import requests
import sentry_sdk
from redis import Redis
from rq import Queue, Retry

from frequent_failure import before_send, transient
from frequent_failure.runners.rq import install

REDIS_URL = os.environ["REDIS_URL"]

sentry_sdk.init(before_send=before_send)
install()


@transient
def fetch_picture(url):
    requests.get(url, timeout=5).raise_for_status()


def enqueue(url):
    Queue(connection=Redis.from_url(REDIS_URL)).enqueue(fetch_picture, url, retry=Retry(3))
