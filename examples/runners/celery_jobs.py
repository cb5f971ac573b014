import os

import requests
import sentry_sdk
from celery import Celery

from frequent_failure import before_send, transient
from frequent_failure.runners.celery import install

sentry_sdk.init(before_send=before_send)
app = Celery(broker=os.environ["REDIS_URL"])
install(app)


@app.task(max_retries=3, default_retry_delay=0.2)
@transient
def fetch_picture(url):
    requests.get(url, timeout=5).raise_for_status()


def enqueue(url):
    fetch_picture.delay(url)
