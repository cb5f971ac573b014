import os

import dramatiq
import requests
import sentry_sdk
from dramatiq.brokers.redis import RedisBroker
from sentry_sdk.integrations.dramatiq import DramatiqIntegration

from frequent_failure import before_send, transient
from frequent_failure.runners.dramatiq import install

# Sentry reports real bugs only if its integration is set up before the broker.
sentry_sdk.init(before_send=before_send, integrations=[DramatiqIntegration()])
broker = RedisBroker(url=os.environ["REDIS_URL"])
dramatiq.set_broker(broker)
install(broker)


@dramatiq.actor(max_retries=3, min_backoff=50)
@transient
def fetch_picture(url):
    requests.get(url, timeout=5).raise_for_status()


def enqueue(url):
    fetch_picture.send(url)
