import asyncio
import json
import logging
import time
from contextlib import aclosing

import pytest
import taskiq
from helpers import (
    Flaky,
    outcomes,
    scripted,
)
from taskiq.formatters.json_formatter import JSONFormatter
from taskiq.kicker import AsyncKicker
from taskiq.receiver import Receiver
from taskiq_aio_pika import AioPikaBroker
from taskiq_redis import ListQueueBroker, PubSubBroker

from frequent_failure import retry_on, transient
from frequent_failure.runners import taskiq as taskiq_adapter


def run(function, *middlewares, **labels):
    async def main():
        broker = taskiq.InMemoryBroker().with_middlewares(*middlewares)
        taskiq_adapter.install(broker)
        task = broker.task(**labels)(function)
        await broker.startup()
        result = await (await task.kiq()).wait_result(0.01, timeout=30)
        await broker.shutdown()
        return result

    return asyncio.run(main())


def test_a_broker_that_cannot_delay_still_waits(failures):
    started = time.monotonic()
    result = run(retry_on(Flaky, wait=0.3)(scripted(Flaky, "done")))
    assert (result.return_value, failures.events) == ("done", [])
    assert time.monotonic() - started >= 0.3


@pytest.mark.parametrize("no_result", [True, False])
def test_the_middlewares_defaults_hold(failures, no_result):
    job = scripted(Flaky, "done")
    run(transient(Flaky)(job), taskiq.SimpleRetryMiddleware(2, True, no_result))
    assert [decision.outcome for decision in failures.decisions] == ["hidden"]


def test_a_timeout_in_a_thread_is_still_listed(failures):
    result = run(retry_on(wait=0)(scripted(TimeoutError, "done")))
    assert (result.return_value, failures.events) == ("done", [])


def test_a_broadcast_is_not_put_back(failures, redis_server):
    async def main():
        broker = PubSubBroker(redis_server.url)
        taskiq_adapter.install(broker)
        async with aclosing(broker.listen()) as deliveries:
            heard = asyncio.ensure_future(anext(deliveries))
            while not (heard.done() or failures.decisions):
                await AsyncKicker("unknown", broker, {}).kiq()
                await asyncio.sleep(0.05)
            assert failures.decisions == []
        await broker.shutdown()

    asyncio.run(main())


def test_a_message_is_decoded_once(failures, redis_server):
    """A formatter may fetch the payload from elsewhere, and delete it there."""
    decoded = []

    class Counting(JSONFormatter):
        def loads(self, message):
            decoded.append(message)
            return super().loads(message)

    async def main():
        broker = ListQueueBroker(redis_server.url).with_formatter(Counting())
        taskiq_adapter.install(broker)
        await broker.task("job")(scripted("done")).kiq()
        async with aclosing(broker.listen()) as deliveries:
            await Receiver(broker).callback(await anext(deliveries))
        await broker.shutdown()

    asyncio.run(main())
    assert len(decoded) == 1


def test_without_a_retry_middleware_there_is_no_budget(failures):
    result = run(transient(Flaky)(scripted(Flaky)), retry_on_error=True)
    assert (type(result.error), outcomes(failures.events)) == (Flaky, ["gave_up"])


def test_a_queue_is_refused_where_the_broker_cannot_route():
    with pytest.raises(ValueError, match="remove queue="):
        run(retry_on(queue="critical")(scripted(1)))


def test_or_where_rabbitmqs_has_one_queue():
    taskiq_adapter.install(broker := AioPikaBroker())
    broker.task(retry_on(queue="critical")(scripted(1)))
    with pytest.raises(ValueError, match="remove queue="):
        broker.middlewares[0].startup()


class OwnKick(ListQueueBroker):
    async def kick(self, message):
        await super().kick(message)


@pytest.mark.parametrize("kind", [ListQueueBroker, OwnKick])
def test_a_message_in_the_stored_form_is_sent_once_when_due(failures, redis_server, kind):
    client, key = redis_server.client(), "frequent_failure:delayed:taskiq"
    message = {"task_id": "1", "task_name": "job", "args": [], "kwargs": {}}
    data = json.dumps({**message, "labels": {"queue_name": "other"}}).encode()
    client.zadd(key, {b"12345678" + data: time.time(), b"87654321" + data: time.time() + 600})

    async def main():
        brokers = [kind(redis_server.url) for _ in range(3)]
        [taskiq_adapter.install(broker) for broker in brokers]
        listening = [asyncio.ensure_future(anext(broker.listen())) for broker in brokers]
        await asyncio.wait(listening, timeout=0.7)

    asyncio.run(main())
    assert (client.llen("other"), client.zcard(key)) == (1, 1)


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize(("steps", "expected"), [((Flaky, Flaky, 1), []), ((Flaky,), ["gave_up"])])
def test_a_middleware_that_logs_the_error_adds_no_event(events, is_first, steps, expected):
    class Logging(taskiq.TaskiqMiddleware):
        def on_error(self, message, result, exception):
            logging.getLogger("app").error("it failed", exc_info=exception)

    async def main():
        broker = taskiq.InMemoryBroker().with_middlewares(*[Logging()] * is_first)
        taskiq_adapter.install(broker)
        broker.add_middlewares(*[Logging()] * (not is_first))
        task = broker.task(retry_on(Flaky, attempts=4, wait=0)(scripted(*steps)))
        await (await task.kiq()).wait_result(0.01, timeout=30)

    asyncio.run(main())
    assert outcomes(events) == expected


def test_a_mover_that_keeps_failing_is_reported_and_sends_what_it_can(
    failures, redis_server, monkeypatch
):
    monkeypatch.setattr("frequent_failure.runners._reports.REPORT_AFTER", 1)
    monkeypatch.setattr("frequent_failure.runners.taskiq._redis._REST", 0.1)
    client, key = redis_server.client(), "frequent_failure:delayed:taskiq"
    client.set("broken", "not a list")
    for due, queue in enumerate(("broken", "other")):
        message = {"task_id": "1", "task_name": "job", "args": [], "kwargs": {}}
        data = json.dumps({**message, "labels": {"queue_name": queue}}).encode()
        client.zadd(key, {b"12345678" + data: due})

    async def main():
        taskiq_adapter.install(broker := ListQueueBroker(redis_server.url))
        await asyncio.wait([asyncio.ensure_future(anext(broker.listen()))], timeout=2.5)

    asyncio.run(main())
    assert (client.llen("other"), client.zcard(key)) == (1, 1)
    assert outcomes(failures.events) == ["still_failing"]


def test_drain_sends_each_job_once_and_says_if_a_worker_adds_more(redis_server):
    async def main():
        later = taskiq_adapter.later_for(broker := ListQueueBroker(redis_server.url))
        message = broker.formatter.dumps(AsyncKicker("job", broker, {})._prepare_message())
        await later.kick(message, 3600)
        draining = asyncio.ensure_future(later.drain())
        await asyncio.sleep(0.3)
        await later.kick(message, 3600)
        return await draining

    assert (asyncio.run(main()), redis_server.client().llen("taskiq")) == ((1, 1), 1)
