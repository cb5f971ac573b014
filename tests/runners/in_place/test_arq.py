import asyncio

import arq
import pytest
from helpers import (
    Flaky,
    scripted,
)

from frequent_failure import retry_on
from frequent_failure.runners import arq as arq_adapter


def test_arq_reports_a_retry_that_expires_in_a_backlog(failures, redis_server):
    async def main():
        pool = await arq.create_pool(arq.connections.RedisSettings.from_dsn(redis_server.url))
        job = arq.func(retry_on(Flaky, wait=0.5)(scripted(Flaky, is_async=True)), name="job")
        settings = {"functions": [job], "redis_pool": pool, "handle_signals": False}
        arq_adapter.install(settings)
        await pool.enqueue_job("job", _job_id="id")
        await arq.Worker(**settings, burst=True, max_burst_jobs=1, poll_delay=0.01).main()
        await pool.pexpire("arq:job:id", 1)
        await arq.Worker(**settings, burst=True, poll_delay=0.01).main()

    asyncio.run(main())
    assert [(d.outcome, d.job) for d in failures.decisions] == [
        ("hidden", "job"),
        ("gave_up", "job"),
    ]


@pytest.mark.parametrize(("options", "outcome"), [({}, "hidden"), ({"_expires": 3600}, "gave_up")])
def test_a_wait_of_days_is_kept_unless_the_job_was_told_to_expire(
    failures, redis_server, options, outcome
):
    async def main():
        pool = await arq.create_pool(arq.connections.RedisSettings.from_dsn(redis_server.url))
        job = arq.func(retry_on(Flaky, wait=300_000)(scripted(Flaky, is_async=True)), name="job")
        settings = {"functions": [job], "redis_pool": pool, "handle_signals": False}
        arq_adapter.install(settings)
        await pool.enqueue_job("job", _job_id="id", **options)
        await arq.Worker(**settings, burst=True, max_burst_jobs=1, poll_delay=0.01).main()
        return min(await pool.ttl("arq:job:id"), await pool.ttl("arq:retry:id"))

    assert (asyncio.run(main()) > 345_000) == (outcome == "hidden")
    assert [decision.outcome for decision in failures.decisions] == [outcome]
