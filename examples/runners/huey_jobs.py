import os

import requests
import sentry_sdk
from huey import RedisHuey

from frequent_failure import before_send, transient
from frequent_failure.runners.huey import install

sentry_sdk.init(before_send=before_send)
huey = RedisHuey(url=os.environ["REDIS_URL"])
install(huey)


@huey.task(retries=3)
@transient
def fetch_picture(url):
    requests.get(url, timeout=5).raise_for_status()


def enqueue(url):
    fetch_picture(url)
