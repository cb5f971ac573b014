import asyncio
import os

import httpx
import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration
from taskiq import SimpleRetryMiddleware
from taskiq_redis import ListQueueBroker

from frequent_failure import before_send, transient
from frequent_failure.runners.taskiq import install

# Sentry has no Taskiq integration, so real bugs reach it as logged errors.
logs = LoggingIntegration(level=None, event_level="ERROR")
sentry_sdk.init(before_send=before_send, integrations=[logs])
broker = ListQueueBroker(os.environ["REDIS_URL"], socket_timeout=None)
broker.add_middlewares(SimpleRetryMiddleware())
install(broker)


@broker.task(retry_on_error=True, max_retries=4)
@transient
async def fetch_picture(url):
    async with httpx.AsyncClient() as client:
        (await client.get(url)).raise_for_status()


def enqueue(url):
    asyncio.run(fetch_picture.kiq(url))
