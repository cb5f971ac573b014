import asyncio
import functools
import inspect
import logging
import os
import subprocess
import sys
import textwrap
import threading

import pytest
import sentry_sdk

from frequent_failure import FrequentFailureError, transient

HOUR = 3600
both_kinds = pytest.mark.parametrize("is_async", [False, True], ids=["function", "coroutine"])
#: pytest warns of an error that ends a thread, which is just what these tests are about.
kills_a_thread = pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")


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


def logged(job, *args):
    try:
        job(*args)
    except Exception:
        logging.getLogger("app").exception("the job failed")


def in_a_thread(job):
    thread = threading.Thread(target=job)
    thread.start()
    thread.join()


def in_between(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def wrapper_of(error):
    @transient(type(error), report_after=None)
    def job():
        raise error  # the line that failed

    with pytest.raises(type(error)) as caught:
        job()
    return caught.value


def is_wrapper(error):
    return isinstance(error, FrequentFailureError)


def decided(failures):
    return [(decision.outcome, decision.attempt) for decision in failures.decisions]


def calls(event):
    return event["contexts"]["frequent_failure"]["calls"]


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
