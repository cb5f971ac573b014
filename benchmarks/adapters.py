"""What an adapter adds to a job that succeeds, with no broker's noise around it."""

import asyncio
from importlib import import_module
from types import SimpleNamespace

import celery
import dramatiq
import huey as hueys
import taskiq
from celery.app.trace import build_tracer
from dramatiq.brokers.stub import StubBroker
from dramatiq.worker import WorkerThread
from taskiq.receiver import Receiver
from timing import race, show

from frequent_failure import transient

BATCH = 50


def job(number):
    pass


def on_celery(install, decorate):
    install(app := celery.Celery(set_as_current=False))
    task = app.task(shared=False)(decorate(job))
    trace = build_tracer(task.name, task, app=app)
    return lambda: [trace("id", (1,), {}, {"id": "id"}) for _ in range(BATCH)]


def on_dramatiq(install, decorate):
    install(broker := StubBroker())
    broker.emit_after("process_boot")
    message = dramatiq.actor(decorate(job), broker=broker).message(1)
    done = SimpleNamespace(post_process_message=lambda message: None, task_done=lambda: None)
    thread = WorkerThread(
        broker=broker, consumers={"default": done}, work_queue=done, worker_timeout=1
    )
    return lambda: [thread.process_message(dramatiq.MessageProxy(message)) for _ in range(BATCH)]


def on_huey(install, decorate):
    install(huey := hueys.MemoryHuey())
    data = huey.serialize_task(huey.task()(decorate(job)).s(1))
    return lambda: [huey.execute(huey.deserialize_task(data)) for _ in range(BATCH)]


def on_taskiq(install, decorate):
    class Broker(taskiq.AsyncBroker):
        async def kick(self, message):
            self.data = message.message

        async def listen(self):
            for _ in range(BATCH):
                yield self.data

    async def async_job(number):
        pass

    async def work():
        async for data in broker.listen():
            await receiver.callback(data)

    install(broker := Broker())
    run = asyncio.new_event_loop().run_until_complete
    run(broker.task(decorate(async_job)).kiq(1))
    receiver = Receiver(broker, max_async_tasks=1)
    return lambda: run(work())


def overhead():
    for set_up in on_celery, on_dramatiq, on_huey, on_taskiq:
        name = set_up.__name__.removeprefix("on_")
        ours = set_up(import_module(f"frequent_failure.runners.{name}").install, transient)
        took = race({"ours": ours, "stock": set_up(lambda runner: None, lambda f: f)})
        show(f"added to a successful job, {name}", (took["ours"] - took["stock"]) / BATCH)
