import asyncio
import sys
from typing import ClassVar

import arq
import jobs
from arq.connections import RedisSettings
from arq.jobs import Job
from sentry_sdk.integrations.arq import ArqIntegration

from frequent_failure.runners.arq import install

jobs.start_sentry(ArqIntegration())
jobs.CONTROL += [arq.Retry, arq.Retry]


async def theirs(ctx):
    jobs.hit(f"theirs-{ctx['job_id']}")
    jobs.saw(
        {"try": ctx["job_try"], "job": len(await ctx["redis"].get(f"arq:job:{ctx['job_id']}"))}
    )


class Settings:
    functions: ClassVar = []
    redis_settings = RedisSettings.from_dsn(jobs.REDIS)
    queue_name = "critical" if "critical" in jobs.FLAGS else "arq:queue"
    on_job_start = theirs
    poll_delay = 0.05
    max_jobs = 2 if "wide" in jobs.FLAGS else 1


def declare(name, spec):
    function = spec.function(name, sys.modules[__name__], must_be_async=True, skip=1)
    Settings.functions.append(arq.func(function, max_tries=spec.budget, timeout=spec.time_limit))


jobs.set_up(lambda **options: install(Settings, **options), declare)

if __name__ == "__main__":
    run = asyncio.new_event_loop().run_until_complete
    pool = run(arq.create_pool(Settings.redis_settings))

    def send(name, key, script):
        return run(pool.enqueue_job(name, key, script, _job_id=key)).job_id

    def send_expiring(name, key, *args):
        run(pool.enqueue_job(name, key, *args, _job_id=key, _expires=1.4))

    def record(job_id):
        info = run(Job(job_id, pool).result_info())
        return info and f"{info.success} {info.result!r}"

    jobs.serve_commands(send=send, send_expiring=send_expiring, record=record)
