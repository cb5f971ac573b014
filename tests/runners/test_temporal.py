"""Activities on a real dev server, under the interceptor that teams use to capture errors."""

import asyncio
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import sentry_sdk
from helpers import Flaky, Gone, outcomes, scripted
from loopback import free_port, is_listening, running, wait_for
from servers import missing
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Worker

from frequent_failure import discard_on, retry_on, transient
from frequent_failure.runners.temporal import install

pytestmark = pytest.mark.xdist_group("temporal")


@pytest.fixture(scope="module")
def address():
    program, port = shutil.which("temporal") or missing("temporal"), free_port()
    with running(
        [program, "server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={port}"]
    ):
        wait_for(lambda: is_listening(port), "Temporal")
        yield f"127.0.0.1:{port}"


class Capturing(Interceptor):
    def intercept_activity(self, next):
        class Inbound(ActivityInboundInterceptor):
            async def execute_activity(self, input):
                try:
                    return await super().execute_activity(input)
                except Exception:
                    sentry_sdk.capture_exception()
                    raise

        return Inbound(next)


@workflow.defn(sandboxed=False)
class Once:
    @workflow.run
    async def run(self, attempts: int, deadline: int, final: list[str]) -> str:
        policy = RetryPolicy(timedelta(seconds=1), 2, None, attempts, final)
        if not deadline:
            policy.initial_interval = timedelta(seconds=0.01)
        limit = {"schedule_to_close_timeout": timedelta(seconds=deadline or 60)}
        try:
            return await workflow.execute_activity("job", retry_policy=policy, **limit)
        except ActivityError as error:
            return getattr(error.cause, "type", "timed out")


def run(address, job, attempts=4, deadline=0, final=(), ours_first=False, **options):
    async def main():
        client, queue = await Client.connect(address), uuid.uuid4().hex
        interceptors = [Capturing(), install(**options)][:: -1 if ours_first else 1]
        with ThreadPoolExecutor(1) as threads:
            async with Worker(
                client,
                task_queue=queue,
                workflows=[Once],
                activities=[activity.defn(name="job")(job)],
                activity_executor=threads,
                max_concurrent_activities=1,
                interceptors=interceptors,
            ):
                arguments = {"args": [attempts, deadline, list(final)], "task_queue": queue}
                return await client.execute_workflow(Once.run, id=queue, **arguments)

    return asyncio.run(main())


DEAD = ["gave_up"]
CASES = {
    "heals": (transient(Flaky), (Flaky, Flaky, "done"), {}, (3, "done", [])),
    "dies": (transient(Flaky), (Flaky,), {}, (4, "Flaky", DEAD)),
    "ours first": (transient(Flaky), (Flaky,), {"ours_first": True}, (4, "Flaky", DEAD)),
    "deadline": (transient(Flaky), (Flaky,), {"attempts": 0, "deadline": 3}, (2, "Flaky", DEAD)),
    "final by name": (transient(Flaky), (Flaky,), {"final": ["Flaky"]}, (1, "Flaky", DEAD)),
    "lower budget": (retry_on(Flaky, attempts=2, wait=0), (Flaky,), {}, (2, "Flaky", DEAD)),
    "no higher": (retry_on(Flaky, wait=0), (Flaky,), {"attempts": 2}, (2, "Flaky", DEAD)),
    "discard": (discard_on(Gone), (Gone,), {}, (1, "Gone", [])),
    "default": (lambda job: job, (Flaky, "done"), {"default": transient(Flaky)}, (2, "done", [])),
    "non-retryable": (
        transient(Exception),
        (ApplicationError("declined", type="Declined", non_retryable=True),),
        {},
        (1, "Declined", [None]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_activity(address, failures, name):
    rule, script, options, expected = CASES[name]
    work = scripted(*script, is_async=name != "dies")
    result = run(address, rule(work), **options)
    assert (len(work.runs), result, outcomes(failures.events)) == expected
