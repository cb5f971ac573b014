import asyncio

import arq
import pytest
import sentry_sdk
from helpers import (
    Flaky,
    run_python,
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


MONITORED = """
import os, arq, sentry_sdk
from sentry_sdk.integrations.arq import ArqIntegration
from frequent_failure import configure, discard_on, no_default
from frequent_failure.runners.arq import install

monitors = ArqIntegration(monitor_cron_jobs=True)
sentry_sdk.init(os.environ["DSN"], auto_enabling_integrations=False, integrations=[monitors])
configure(on_failure=lambda decision: print(decision.job, decision.outcome))

@discard_on(KeyError)
async def own(ctx):
    raise KeyError

@no_default
async def left_out(ctx):
    raise TimeoutError

jobs = [arq.cron(each, month=6, minute=1, run_at_startup=True) for each in (own, left_out)]
redis = arq.connections.RedisSettings.from_dsn(os.environ["REDIS"])
install(settings := {"cron_jobs": jobs, "redis_settings": redis}, default=discard_on(TimeoutError))
arq.worker.run_worker(settings, burst=True, poll_delay=0.05)
"""


@pytest.mark.skipif(sentry_sdk.VERSION < "3", reason="SDK 2 cannot monitor arq's cron jobs")
def test_a_cron_job_keeps_its_rules_inside_sentrys_monitor(redis_server, sink):
    result = run_python(MONITORED, DSN=sink.dsn, REDIS=redis_server.url)
    assert result.stdout == "cron:own discarded\n", result.stderr
