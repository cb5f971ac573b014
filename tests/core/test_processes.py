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


WAITS = "os.kill(os.getpid(), signal.SIGTERM); time.sleep(20)"
BUSY = "os.kill(os.getpid(), signal.SIGTERM)\nwhile True: pass"
HANDLER = "signal.signal(signal.SIGTERM, lambda *_: {}); "


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("caught(); " + WAITS, -15),
        (f"caught(); f = lambda n: f(n - 1) if n else exec({BUSY!r}); f(90)", -15),
        ("thread = threading.Thread(target=caught); thread.start(); thread.join(); " + WAITS, -15),
        (HANDLER.format("os._exit(3)") + "caught(); " + WAITS, 3),
        ("caught(); " + HANDLER.format("sys.exit(4)") + WAITS, 4),
        (
            "caught(); c = fork.Process(target=time.sleep, args=[20]); c.start(); c.terminate(); "
            "c.join(); time.sleep(0.3); sys.exit(-c.exitcode)",
            15,
        ),
    ],
    ids=["default", "deep", "in a thread", "their handler", "their later handler", "a child's"],
)
def test_sigterm_sends_what_is_held_and_then_does_what_it_would_have(sink, code, status):
    result = run_python(f"{SCRIPT}import signal, threading, time; {code}", DSN=sink.dsn)
    assert (result.returncode, outcomes(sink.events)) == (status, ["unresolved"]), result.stderr


RETRIES = """
import signal, threading, time
runs = []

@retry_on(wait=3, jitter=0, then=os.environ.get("THEN", "report"))
def job():
    runs.append(1)
    if len(runs) == 1:
        if os.environ["END"] == "SIGTERM":
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGTERM)).start()
        raise ConnectionError
    if os.environ["END"] == "later":  # as a consumer that has reconnected
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(20)
"""
IN_A_DAEMON = "threading.Thread(target=job, daemon=True).start(); time.sleep(1)"


@pytest.mark.parametrize(
    ("code", "end", "status", "expected"),
    [
        ("job()", "SIGTERM", -15, ["unresolved"]),
        (HANDLER.format("sys.exit(4)") + "job()", "SIGTERM", 4, ["unresolved"]),
        (HANDLER.format("None") + IN_A_DAEMON, "exit", 0, ["unresolved"]),
        (HANDLER.format("None") + "job()", "SIGTERM", 0, []),
        ("job()", "exit", 0, []),
        ("job()", "later", -15, []),
    ],
    ids=[
        "killed",
        "their handler exits",
        "a daemon thread",
        "their handler goes on",
        "heals",
        "goes on working",
    ],
)
def test_a_process_that_ends_between_tries_reports_the_failure(sink, code, end, status, expected):
    result = run_python(SCRIPT + RETRIES + code, DSN=sink.dsn, END=end)
    assert (result.returncode, outcomes(sink.events)) == (status, expected), result.stderr


def test_but_not_one_that_would_be_discarded(sink):
    result = run_python(SCRIPT + RETRIES + "job()", DSN=sink.dsn, END="SIGTERM", THEN="discard")
    assert (result.returncode, sink.events) == (-15, [])


def test_a_handler_that_is_set_while_a_failure_is_held_outlasts_it(sink):
    code = """
import signal, threading, time
from frequent_failure._sentry import alarm
caught()
signal.signal(signal.SIGTERM, lambda *_: os._exit(5))
alarm.send_all()
while any(thread.name == "frequent_failure" for thread in threading.enumerate()):
    time.sleep(0.1)
"""
    assert run_python(SCRIPT + code + WAITS, DSN=sink.dsn).returncode == 5


FORKS_AFTER_A_REPORT = """
import time
sentry_sdk.get_client().transport._worker.submit(lambda: time.sleep({busy}))
caught(job)
time.sleep({pause})
if not os.fork():
    sentry_sdk.get_client().transport._worker.start()
    time.sleep(0.3)
    sentry_sdk.capture_message("a real bug")
    time.sleep(1.5)
    os._exit(0)
os.wait()
"""


@pytest.mark.parametrize(("busy", "pause"), [(0, 1), (1, 0)], ids=["sent", "still queued"])
def test_a_child_that_is_forked_after_a_report_neither_repeats_it_nor_loses_its_own(
    sink, busy, pause
):
    run_python(SCRIPT + DIES + FORKS_AFTER_A_REPORT.format(busy=busy, pause=pause), DSN=sink.dsn)
    assert sorted(map(str, outcomes(sink.events))) == ["None", "gave_up"]
