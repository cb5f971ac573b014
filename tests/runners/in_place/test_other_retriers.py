"""Libraries with no adapter, whose filters name the original error."""

import asyncio

import backoff
import procrastinate
import pytest
import stamina
import tenacity
from helpers import Flaky, captured, outcomes, scripted, wrapper_of
from procrastinate.testing import InMemoryConnector
from temporalio import converter
from temporalio.api.failure.v1 import Failure
from temporalio.exceptions import ApplicationError

from frequent_failure import attempt, transient

RETRIERS = {
    "tenacity": tenacity.retry(
        retry=tenacity.retry_if_exception_type(Flaky), stop=tenacity.stop_after_attempt(4)
    ),
    "stamina": stamina.retry(on=Flaky, attempts=4, wait_max=0),
    "backoff": backoff.on_exception(backoff.constant, Flaky, max_tries=4, interval=0, logger=None),
}


@pytest.mark.parametrize("retrier", RETRIERS.values(), ids=RETRIERS)
def test_a_retry_library_keeps_its_runs_and_its_giving_up_is_heard(failures, retrier):
    job = scripted(Flaky)
    captured(retrier(transient(Flaky)(job)))
    failures.exit()
    assert (len(job.runs), len(failures.events)) == (4, 1)


def test_procrastinate_keeps_its_runs_and_its_dead_job_is_reported(events):
    app, work = procrastinate.App(connector=InMemoryConnector()), scripted(Flaky)
    retry = procrastinate.RetryStrategy(max_attempts=3, retry_exceptions={Flaky})

    @app.task(name="job", retry=retry, pass_context=True)
    async def job(context):
        with attempt(context.job.attempts + 1, of=4):
            transient(Flaky)(work)()

    async def main():
        async with app.open_async():
            await job.defer_async()
            await app.run_worker_async(wait=False, install_signal_handlers=False)

    asyncio.run(main())
    assert (len(work.runs), outcomes(events)) == (4, ["gave_up"])


def as_temporal_sees(error):
    converter.default().failure_converter.to_failure(
        error, converter.default().payload_converter, failure := Failure()
    )
    return failure.application_failure_info


@pytest.mark.parametrize("rule", [transient, transient(Exception)])
def test_temporals_non_retryable_error_is_left_alone(events, rule):
    error = ApplicationError("declined", non_retryable=True)
    error.__cause__ = ConnectionError()
    with attempt(1, of=4):
        assert as_temporal_sees(captured(rule(scripted(error)))).non_retryable
    assert outcomes(events) == [None]


def test_temporals_filter_by_name_sees_the_originals(failures):
    assert as_temporal_sees(wrapper_of(Flaky())).type == "Flaky"
