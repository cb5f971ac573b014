import asyncio
import inspect
import os
import subprocess
import sys
import textwrap

import sentry_sdk

if sys.version_info < (3, 11):
    from exceptiongroup import ExceptionGroup
else:
    ExceptionGroup = ExceptionGroup


class Flaky(Exception):
    pass


class Gone(Exception):
    pass


def scripted(*steps, is_async=False):
    """A function that raises or returns each step in turn, and then repeats the last."""

    def job(*args, **kwargs):
        job.runs.append(args)
        step = steps[min(len(job.runs), len(steps)) - 1]
        if isinstance(step, type):
            raise step(f"run {len(job.runs)}")
        if isinstance(step, BaseException):
            raise step
        return step

    async def async_job(*args, **kwargs):
        await asyncio.sleep(0)
        return job(*args, **kwargs)

    job.runs = async_job.runs = []
    return async_job if is_async else job


def call(job, *args, **kwargs):
    result = job(*args, **kwargs)
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def captured(job, *args, **kwargs):
    """Call it as a runner would: what it raises goes to Sentry, and is returned."""
    try:
        return call(job, *args, **kwargs)
    except Exception as error:
        sentry_sdk.capture_exception(error)
        return error


def tag(event, name):
    return event.get("tags", {}).get(f"frequent_failure.{name}")


def outcomes(events):
    return [tag(event, "outcome") for event in events]


def chain(event):
    """The exception types in an event, from the root cause outward."""
    return [value["type"] for value in event["exception"]["values"]]


def run_python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )
