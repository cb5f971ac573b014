"""One job, under four hosts that never retry. So it has `retry_on`, which retries in process."""

import sys

import requests
import sentry_sdk

from frequent_failure import before_send, network, retry_on


@retry_on(network, attempts=4, wait=0.1)
def fetch(url):
    requests.get(url, timeout=5).raise_for_status()


def with_apscheduler(scheduler, url):
    scheduler.add_job(fetch, args=[url])


def with_django(url):
    from django_tasks import task  # `django.tasks` from Django 6

    task(fetch).enqueue(url)  # or `@task` above the rule


def with_fastapi(app):
    from fastapi import BackgroundTasks

    @app.post("/fetch")
    def start(url: str, background: BackgroundTasks):
        background.add_task(fetch, url)


if __name__ == "__main__":  # a cron script
    sentry_sdk.init(before_send=before_send)
    with sentry_sdk.monitor("nightly-fetch"):
        fetch(sys.argv[1])
