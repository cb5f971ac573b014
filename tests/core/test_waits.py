import asyncio
import time
from datetime import UTC, datetime, timedelta
from email.utils import formatdate

import pytest
import requests
import responses
import tenacity
from helpers import (
    Flaky,
    call,
    captured,
    scripted,
)

from frequent_failure import (
    http_status,
    retry_on,
)
from frequent_failure._settings import settings


def waits(failures):
    return [d.retry_in for d in failures.decisions if d.retry_in is not None]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [3, 3, 3]),
        ({"wait": timedelta(hours=2)}, [7200] * 3),
        ({"wait": "exponentially_longer"}, [3, 18, 83]),
        ({"wait": " Exponentially Longer", "max_wait": timedelta(seconds=20)}, [3, 18, 20]),
        ({"wait": lambda n: timedelta(seconds=n * 1000)}, [1000, 2000, 3000]),
        ({"wait": lambda n: n * 1000, "max_wait": 1800}, [1000, 1800, 1800]),
        ({"wait": tenacity.wait_fixed(7200)}, [7200] * 3),
        ({"wait": tenacity.wait_exponential() + tenacity.wait_fixed(1)}, [2, 3, 5]),
        ({"wait": lambda n: 1 / 0}, [3, 3, 3]),
        ({"wait": lambda n: float("nan")}, [3, 3, 3]),
    ],
)
def test_waits(failures, options, expected):
    captured(retry_on(Flaky, attempts=4, jitter=0, **options)(scripted(Flaky)))
    assert waits(failures) == expected


def test_jitter_only_lengthens(failures):
    captured(retry_on(Flaky, attempts=50, wait=100)(scripted(Flaky)))
    assert 100 <= min(waits(failures)) < max(waits(failures)) <= 115


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("120", 120),
        (" 7.5 ", 7.5),
        ("1", 3),
        ("-5", 3),
        ("soon", 3),
        ("nan", 3),
        ("inf", 3),
        ("", 3),
        ("9" * 5000, 1800),
        ("Wed, 21 Oct 2015 07:28:00 GMT", 3),
        ("Fri, 31 Dec 9999 23:59:59 GMT", 1800),
        ("Fri, 31 Dec 99999999999999999999 23:59:59 GMT", 3),
        (lambda: formatdate(time.time() + 600, usegmt=True), pytest.approx(600, abs=30)),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str) else "",
)
@responses.activate
def test_retry_after_is_a_floor(failures, header, expected):
    value = header() if callable(header) else header
    responses.get("http://localhost/", status=429, headers={"Retry-After": value})

    @retry_on(http_status(429), attempts=2, jitter=0)
    def job():
        requests.get("http://localhost/").raise_for_status()

    assert type(captured(job)) is requests.HTTPError
    assert waits(failures) == [expected]


def from_now(seconds, form=int):
    return lambda: form(time.time() + seconds)


NONE_LEFT, RESET = {"X-RateLimit-Remaining": 0}, "X-RateLimit-Reset"


@pytest.mark.parametrize(
    ("status", "headers", "expected"),
    [
        (429, {"retry-after-ms": 25_500}, 25.5),
        (429, {"retry-after-ms": 25_500, "Retry-After": 26}, 25.5),
        (429, {"retry-after-ms": "soon", "Retry-After": 26}, 26),
        (503, {"x-amz-retry-after": 25_000}, 25),
        (429, {"x-ms-retry-after-ms": 25_000}, 25),
        (429, {RESET: 25}, 25),
        (429, {RESET: from_now(600)}, 600),
        (403, {**NONE_LEFT, RESET: from_now(600)}, 600),
        (403, {**NONE_LEFT, RESET: from_now(600, lambda at: int(at * 1000))}, 600),
        (429, {RESET: from_now(600, lambda at: datetime.fromtimestamp(at, UTC).isoformat())}, 600),
        (429, {"X-Rate-Limit-Remaining": 0, "X-Rate-Limit-Reset": from_now(600)}, 600),
        (429, {"RateLimit-Remaining": 0, "RateLimit-Reset": 25}, 25),
        (429, {**NONE_LEFT, RESET: from_now(600), "Retry-After": 25}, 25),
        (429, {**NONE_LEFT, RESET: from_now(-600)}, 3),
        (429, {**NONE_LEFT, RESET: "never"}, 3),
        (429, {"X-RateLimit-Remaining": "0.0", RESET: 240}, 240),
        (429, {"X-RateLimit-Remaining": -1, RESET: 240}, 240),
        (429, {"X-RateLimit-Remaining": "0, 1999", RESET: "25, 1419704"}, 25),
        (429, {"Retry-After": 0, RESET: 900}, 3),
        (429, {"Retry-After": from_now(600)}, 600),
        # These carry the end of an allowance that has not run out.
        (429, {"X-RateLimit-Remaining": 4000, RESET: from_now(600)}, 3),
        (503, {RESET: from_now(600)}, 3),
    ],
)
@responses.activate
def test_so_is_a_vendors_own_header(failures, status, headers, expected):
    values = {name: str(each() if callable(each) else each) for name, each in headers.items()}
    responses.get("http://localhost/", status=status, headers=values)
    job = retry_on(attempts=2, jitter=0)(
        lambda: requests.get("http://localhost/").raise_for_status()
    )
    captured(job)
    assert waits(failures) == [pytest.approx(expected, rel=0.05 * (expected == 600))]


@pytest.mark.parametrize(
    ("value", "expected"),
    [(25, 25), (timedelta(minutes=1), 60), ("25", 25), (None, 3), (True, 3), (10**400, 1800)],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_and_an_attribute_of_the_error_or_its_cause(failures, value, expected, is_wrapped):
    error = cause = Flaky()
    cause.retry_after = value
    if is_wrapped:
        (error := Flaky()).__cause__ = cause
    captured(retry_on(Flaky, attempts=2, jitter=0)(scripted(error)))
    assert waits(failures) == [expected]


@responses.activate
def test_jitter_comes_on_top_of_retry_after(failures):
    responses.get("http://localhost/", status=429, headers={"Retry-After": "100"})
    captured(retry_on(attempts=20)(lambda: requests.get("http://localhost/").raise_for_status()))
    assert 100 <= min(waits(failures)) < max(waits(failures)) <= 115


def test_a_function_really_waits(failures, monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    settings.skip_waits = False
    call(retry_on(Flaky, wait=4, jitter=0)(scripted(Flaky, "done")))
    assert slept == [4]


def test_a_coroutine_waits_on_the_loop_and_can_be_cancelled(failures):
    settings.skip_waits = False
    job = scripted(Flaky, is_async=True)

    async def main():
        task = asyncio.create_task(retry_on(Exception, wait=600)(job)())
        while not failures.decisions:
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(main())
    assert (len(job.runs), failures.events) == (1, [])
