"""Lists each runner's dead jobs, and runs them again."""

import asyncio

from redis import Redis


def on_rq(url, queue="default"):
    from rq import Queue

    failed = Queue(queue, Redis.from_url(url)).failed_job_registry
    for job_id in failed.get_job_ids():
        print(failed.requeue(job_id).description)


def on_dramatiq(url, queue="default"):
    from dramatiq import Message
    from dramatiq.brokers.redis import RedisBroker

    broker, dead = RedisBroker(url=url), f"dramatiq:{queue}.XQ"
    for key, data in broker.client.hgetall(f"{dead}.msgs").items():
        print(message := Message.decode(data))
        broker.enqueue(message.copy(options={"retries": 0}))
        broker.client.pipeline().zrem(dead, key).hdel(f"{dead}.msgs", key).execute()


def on_arq(url):
    import arq

    async def rerun():
        pool = await arq.create_pool(arq.connections.RedisSettings.from_dsn(url))
        for job in await pool.all_job_results():  # kept for `keep_result`, an hour by default
            if not job.success:
                print(job.function, job.args)
                await pool.enqueue_job(
                    job.function, *job.args, _queue_name=job.queue_name, **job.kwargs
                )
                await pool.delete(f"arq:result:{job.job_id}")

    asyncio.run(rerun())
