import asyncio
import logging
import sys

import jobs
from taskiq import SimpleRetryMiddleware, SmartRetryMiddleware, TaskiqMiddleware
from taskiq.exceptions import NoResultError
from taskiq_redis import (
    ListQueueBroker,
    ListQueueSentinelBroker,
    RedisAsyncResultBackend,
    RedisStreamBroker,
)

from frequent_failure.runners.taskiq import install

logging.basicConfig(level=logging.INFO)  # Taskiq does not, in the children of a fork server
jobs.start_sentry()
jobs.CONTROL += [NoResultError, NoResultError]


class Theirs(TaskiqMiddleware):
    def pre_execute(self, message):
        jobs.hit(f"theirs-{message.args[0]}")
        jobs.saw(message.model_dump())
        return message

    async def shutdown(self):
        if "tardy" in jobs.FLAGS:
            jobs.redis.Redis.from_url(jobs.REDIS).set("go", 1)
            await asyncio.sleep(1)


early = "early" in jobs.FLAGS
queue = "critical" if "critical" in jobs.FLAGS else "taskiq"
if "rabbitmq" in jobs.FLAGS:
    from taskiq_aio_pika import AioPikaBroker

    broker = AioPikaBroker(jobs.BROKER)
    del jobs.JOBS["routed"]  # refused at start-up, with one queue
elif "sentinel" in jobs.FLAGS:
    broker = ListQueueSentinelBroker([("127.0.0.1", int(jobs.BROKER))], "main", socket_timeout=None)
elif early:
    broker = RedisStreamBroker(jobs.REDIS, queue_name=queue, consumer_id="0", xread_block=200)
else:
    broker = ListQueueBroker(jobs.REDIS, queue_name=queue, socket_timeout=None)
broker.with_result_backend(RedisAsyncResultBackend(jobs.REDIS))


def declare(name, spec):
    options = {"types_of_exceptions": [spec.only]} if spec.only else {}
    options |= {"timeout": spec.time_limit} if spec.time_limit else {}
    function = spec.function(name, sys.modules[__name__], must_be_async=spec.body is jobs.linger)
    globals()[name] = broker.task(name, retry_on_error=True, max_retries=spec.budget, **options)(
        function
    )


jobs.set_up(lambda **options: install(broker, **options), declare)
broker.add_middlewares(Theirs(), SmartRetryMiddleware() if early else SimpleRetryMiddleware())

if __name__ == "__main__":
    run = asyncio.new_event_loop().run_until_complete

    if "rabbitmq" in jobs.FLAGS:
        run(broker.startup())

    def send(name, *args):
        return run(broker.find_task(name).kiq(*args)).task_id

    def record(task_id):
        if not run(broker.result_backend.is_result_ready(task_id)):
            return None
        return repr(run(broker.result_backend.get_result(task_id)).error)

    jobs.serve_commands(send=send, record=record)
