import sys

import jobs
from redis import Redis
from rq import Queue, Retry
from rq.job import Job
from rq.timeouts import JobTimeoutException
from sentry_sdk.integrations.rq import RqIntegration

from frequent_failure.runners.rq import install

REDIS_URL = jobs.REDIS
# SDK 2 cannot monitor RQ's cron jobs.
INTEGRATION = RqIntegration(**{} if "sdk2" in jobs.FLAGS else {"monitor_cron_jobs": True})
jobs.CONTROL.append(JobTimeoutException)  # it passes through to RQ, which retries it


class Theirs(Job):
    def perform(self):
        if hasattr(sys.modules[__name__], self.func_name.split(".")[1]):
            jobs.hit(f"theirs-{self.args[0]}")
            jobs.saw([self.to_dict(), sorted(self.connection.hkeys(self.key))])
        return super().perform()


def declare(name, spec):
    globals()[name] = spec.function(name, sys.modules[__name__])


if "early" not in jobs.FLAGS:
    jobs.start_sentry(INTEGRATION)
jobs.set_up(install, declare)
if "early" in jobs.FLAGS:
    jobs.start_sentry(INTEGRATION)

queue = Queue(connection=Redis.from_url(REDIS_URL))


def send(name, *args, **options):
    retries = jobs.JOBS[name].budget - 1
    retry = Retry(retries) if retries else None
    return queue.enqueue(
        f"rq_app.{name}", *args, retry=retry, job_timeout=jobs.JOBS[name].time_limit, **options
    ).id


def send_as_beat(name, *args):
    return send(name, *args, job_id=args[0], meta={"interval": 60})


def send_with_ttl(ttl, *job):
    return send(*job, ttl=ttl)


def send_chain(first, second):
    send(*second, depends_on=(head := send(*first)))
    return head


def record(job_id):
    job = Job.fetch(job_id, queue.connection)
    if not (job.is_failed or job.is_canceled or job.is_finished):
        return None
    result = job.latest_result()
    return f"{job.get_status()} {result and result.exc_string}"


if __name__ == "__main__":
    jobs.serve_commands(
        send=send,
        send_with_ttl=send_with_ttl,
        send_as_beat=send_as_beat,
        send_chain=send_chain,
        record=record,
        delete=lambda id: Job.fetch(id, queue.connection).delete(),
        clean_up=queue.started_job_registry.cleanup,
    )
