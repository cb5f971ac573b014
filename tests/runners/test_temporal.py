"""Activities on a real dev server, under the interceptor that teams use to capture errors."""

import asyncio
import shutil
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import sentry_sdk
from helpers import Flaky, Gone, chain, outcomes, scripted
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
        ask = [program, "operator", "namespace", "list", f"--address=127.0.0.1:{port}"]
        wait_for(lambda: is_listening(port) and not subprocess.run(ask).returncode, "Temporal")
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
    async def run(self, attempts: int, deadline: int, final: list[str], how: str) -> str:
        policy = RetryPolicy(timedelta(seconds=1), 2, None, attempts, final)
        if not deadline:
            policy.initial_interval = timedelta(seconds=0.01)
        limit = {"schedule_to_close_timeout": timedelta(seconds=deadline or 60)}
        start = workflow.start_activity
        if "local" in how:
            start = workflow.start_local_activity
            limit["local_retry_threshold"] = timedelta(seconds=0.5)
        else:
            limit["heartbeat_timeout"] = timedelta(seconds=1) if "beats" in how else None
        if "limited" in how:
            limit["start_to_close_timeout"] = timedelta(seconds=1)
        wait = workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED
        handle = start("job", retry_policy=policy, cancellation_type=wait, **limit)
        if "cancelled" in how:
            await workflow.sleep(1)
            handle.cancel()
        try:
            return await handle
        except ActivityError as error:
            return error.cause.type if isinstance(error.cause, ApplicationError) else "timed out"


def run(address, job, attempts=4, deadline=0, final=(), ours_first=False, how="", **options):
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
                arguments = {"args": [attempts, deadline, list(final), how], "task_queue": queue}
                handle = await client.start_workflow(Once.run, id=queue, **arguments)
                while "stopped" in how and not job.runs:
                    await asyncio.sleep(0.05)
                result = None if "stopped" in how else await handle.result()
                await asyncio.sleep(1.5 * ("limited" in how))  # for its next heartbeat
                return result

    return asyncio.run(main())


DEAD = ["gave_up"]
CASES = {
    "heals": (transient(Flaky), (Flaky, Flaky, "done"), {}, (3, "done", [])),
    "dies": (transient(Flaky), (Flaky,), {}, (4, "Flaky", DEAD)),
    "ours first": (transient(Flaky), (Flaky,), {"ours_first": True}, (4, "Flaky", DEAD)),
    "deadline": (transient(Flaky), (Flaky,), {"attempts": 0, "deadline": 3}, (2, "Flaky", DEAD)),
    "local": (
        transient(Flaky),
        (Flaky,),
        {"attempts": 0, "deadline": 6, "how": "local"},
        (3, "timed out", DEAD),
    ),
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


def lingering(then=None):
    """It goes on until it is cancelled, and may `then` fail as it cleans up."""

    async def job():
        job.runs.append(None)
        try:
            while True:
                activity.info().is_local or activity.heartbeat()
                await asyncio.sleep(0.1)
        except asyncio.CancelledError:
            if then:
                raise then from None
            raise

    job.runs = []
    return transient(Flaky)(job)


@pytest.mark.parametrize(
    ("how", "then", "attempts", "runs", "reports"),
    [
        ("cancelled beats", Flaky, 4, 1, ["Flaky"]),
        ("cancelled beats", None, 4, 1, []),
        ("limited beats", None, 2, 2, ["JobKilledError"]),
        ("limited local", None, 2, 2, ["JobKilledError"]),
        ("stopped", None, 2, 1, []),
        ("stopped", None, 1, 1, ["JobKilledError"]),
    ],
)
def test_an_activity_that_is_ended_from_outside(
    address, failures, how, then, attempts, runs, reports
):
    run(address, job := lingering(then), attempts, how=how)
    assert (len(job.runs), [chain(event)[-1] for event in failures.events]) == (runs, reports)
