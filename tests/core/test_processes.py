import pytest
from helpers import (
    outcomes,
    run_python,
)

SCRIPT = """
import multiprocessing, os, sys, sentry_sdk
from concurrent.futures import ProcessPoolExecutor
from frequent_failure import before_send, retry_on, transient
sentry_sdk.init(os.environ["DSN"], before_send=before_send, auto_enabling_integrations=False)
fork = multiprocessing.get_context("fork")

@transient
def job():
    raise ConnectionError

def caught(call=job):
    try:
        call()
    except Exception:
        sentry_sdk.capture_exception()
"""
DIES = "job = retry_on(attempts=1)(job.__wrapped__)\n"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("job()", ["unhandled"]),
        ("caught()", ["unresolved"]),
        ("caught(); os.wait() if os.fork() else sys.exit()", ["unresolved"]),
        ("child = fork.Process(target=caught); child.start(); child.join()", ["unresolved"]),
        ("caught(ProcessPoolExecutor(1, fork).submit(job).result)", ["unresolved"]),
        ("ProcessPoolExecutor(1, fork).submit(job).result()", ["unhandled"]),
        (DIES + "with fork.Pool(1) as pool: caught(lambda: pool.apply(job))", ["gave_up"]),
        (DIES + "child = fork.Process(target=job); child.start(); child.join()", ["gave_up"]),
    ],
)
def test_a_process_that_ends_leaves_one_report(sink, code, expected):
    run_python(SCRIPT + code, DSN=sink.dsn)
    assert outcomes(sink.events) == expected
    assert [event["fingerprint"][1:] for event in sink.events] == [
        ["__main__.job", "ConnectionError"]
    ]
