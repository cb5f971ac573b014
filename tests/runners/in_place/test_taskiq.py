import asyncio
import time
from contextlib import aclosing

import pytest
import taskiq
from helpers import (
    Flaky,
    outcomes,
    scripted,
)
from taskiq.kicker import AsyncKicker
from taskiq_redis import PubSubBroker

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


def test_without_a_retry_middleware_there_is_no_budget(failures):
    result = run(transient(Flaky)(scripted(Flaky)), retry_on_error=True)
    assert (type(result.error), outcomes(failures.events)) == (Flaky, ["gave_up"])


def test_a_queue_is_refused_where_the_broker_cannot_route():
    with pytest.raises(ValueError, match="remove queue="):
        run(retry_on(queue="critical")(scripted(1)))
