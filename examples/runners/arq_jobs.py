import asyncio
import os

import httpx
import sentry_sdk
from arq.connections import RedisSettings, create_pool

from frequent_failure import before_send, transient
from frequent_failure.runners.arq import install

sentry_sdk.init(before_send=before_send)


@transient
async def fetch_picture(ctx, url):
    async with httpx.AsyncClient() as client:
        (await client.get(url)).raise_for_status()


class WorkerSettings:
    functions = (fetch_picture,)
    redis_settings = RedisSettings.from_dsn(os.environ["REDIS_URL"])
    max_tries = 4


install(WorkerSettings)


def enqueue(url):
    async def send():
        pool = await create_pool(WorkerSettings.redis_settings)
        await pool.enqueue_job("fetch_picture", url)

    asyncio.run(send())
