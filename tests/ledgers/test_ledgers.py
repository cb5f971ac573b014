import json
import multiprocessing
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest
import requests
from helpers import Flaky, Gone, captured, kills_a_thread, run_python, scripted
from loopback import wait_for

from frequent_failure import configure, discard_on, retry_on, transient
from frequent_failure._ledger import open_ledger
from frequent_failure._ledger.ledger import KEEP, Tally
from frequent_failure._settings import settings

FLOOD = """
import logging, os, sys, sentry_sdk
from frequent_failure import before_send, retry_on
logging.disable()
sentry_sdk.init(os.environ["DSN"], before_send=before_send, default_integrations=False)

@retry_on(attempts=1)
def job():
    raise ConnectionError

for number in range(2500):
    if number == 200:
        sys.stdin.read()  # until the test lets it go on
    try:
        job()
    except ConnectionError:
        pass
sentry_sdk.flush(30)
"""


def rows(report, url, *arguments):
    return json.loads(report("--ledger", url, "--json", *arguments)[1])


def flood(sink, url, monkeypatch):
    monkeypatch.setenv("DSN", sink.dsn)
    monkeypatch.setenv("FREQUENT_FAILURE_LEDGER", url)
    return [
        subprocess.Popen([sys.executable, "-c", FLOOD], stdin=subprocess.PIPE) for _ in range(4)
    ]


def finish(workers):
    for worker in workers:
        worker.stdin.close()
    return [worker.wait() for worker in workers]


def tally(job="job", at=None, message="down"):
    at = at or time.time()
    return Tally(job, "Flaky", 1, 0, 0, 0, at, at, message)


def dying():
    return retry_on(Flaky, attempts=1)(scripted(Flaky))


def test_four_processes_give_up_on_ten_thousand_jobs(sink, url, report, monkeypatch):
    assert finish(flood(sink, url, monkeypatch)) == [0] * 4
    [row] = rows(report, url)
    assert (row["gave_up"], row["hidden"], row["reported"]) == (10_000, 0, 16)
    counts = sorted(event["contexts"]["frequent_failure"]["count"] for event in sink.events)
    assert counts == [*range(1, 11), 30, 100, 300, 1000, 3000, 10_000]


def test_a_ledger_killed_midway_harms_no_job_and_reports_still_arrive(
    sink, redis_server, monkeypatch
):
    workers = flood(sink, redis_server.url, monkeypatch)
    wait_for(lambda: len(sink.events) >= 11)
    redis_server.stop()
    before = len(sink.events)
    assert finish(workers) == [0] * 4
    assert before < len(sink.events) <= 5 * 16


# Applications do fork with threads running, so the ledger must bear it.
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
def test_counts_are_exact_across_threads_and_forks(failures, url, report):
    configure(ledger=url)

    def work():
        for _ in range(50):
            captured(discard_on(Gone)(scripted(Gone)))

    work()
    forks = [multiprocessing.get_context("fork").Process(target=work) for _ in range(2)]
    workers = [*forks, *(threading.Thread(target=work) for _ in range(3))]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
    assert [row["discarded"] for row in rows(report, url)] == [300]


def test_the_report_tells_each_kind_apart_and_holds_no_secret(failures, url, report):
    configure(ledger=url)
    error = lambda: Flaky("at https://ann:hunter2@host/?key=hunter2")  # noqa: E731
    job = retry_on(Flaky, attempts=3)(discard_on(Gone)(scripted(Gone, error(), error(), error())))
    captured(job, "hunter2")
    captured(job, "hunter2")
    worst, other = rows(report, url)
    counts = [
        [row[k] for k in ("hidden", "gave_up", "discarded", "reported")] for row in (worst, other)
    ]
    assert counts == [[2, 1, 0, 1], [0, 0, 1, 0]]
    assert (worst["cause"], worst["first_seen"] <= worst["last_seen"]) == ("helpers.Flaky", True)
    assert "hunter2" not in repr(open_ledger(url).read(0))


@kills_a_thread
def test_a_failure_that_turns_out_final_is_not_also_hidden(failures, url, report):
    configure(ledger=url)
    thread = threading.Thread(target=transient(Flaky)(scripted(Flaky)))
    thread.start()
    thread.join()
    assert [(row["hidden"], row["gave_up"]) for row in rows(report, url)] == [(0, 1)]


@pytest.mark.parametrize(
    ("script", "message"),
    [("503", "503 from 127.0.0.1"), ("drop", "RemoteDisconnected from 127.0.0.1")],
)
def test_the_stored_message_is_none_of_the_exceptions_text(
    failures, url, upstream, script, message
):
    configure(ledger=url)
    captured(
        transient()(lambda: requests.get(f"{upstream.url}/a?script={script}").raise_for_status())
    )
    assert [row.message for row in open_ledger(url).read(0)] == [message]


def test_a_window_closes_an_hour_after_it_opens(url):
    ledger, now = open_ledger(url), time.time()
    assert [ledger.bump({"key": 3600}, now + age) for age in (0, 3599, 3601)] == [[1], [2], [1]]
    steps = [ledger.bump({"key": 3600, "other": 9}, now + 3602, by) for by in (0, -1, 1)]
    assert steps == [[1, 0], [0, 0], [1, 1]]


def test_size_is_bounded_whatever_the_names_and_messages(failures, url, monkeypatch):
    ledger = open_ledger(url)
    monkeypatch.setattr(sys.modules[type(ledger).__module__], "MAX_ROWS", 3)
    configure(ledger=url)
    now = time.time()
    for number in range(10):
        settings.ledger.add(tally(f"{number}'; --" * 1000, now, "x" * 10**6))
    stored = ledger.read(0)
    assert sorted(row.hidden for row in stored) == [1, 1, 1, 7]
    assert len(repr(stored)) < 3000


def test_old_entries_expire(tmp_path, redis_server):
    ledger, now = open_ledger(f"sqlite:///{tmp_path}/db"), time.time()
    ledger.add(tally("old", now - KEEP - 7200))
    ledger.add(tally("new", now))
    assert [row.job for row in ledger.read(0)] == ["new"]
    ledger, client = open_ledger(redis_server.url), redis_server.client()
    ledger.add(tally())
    ledger.bump({"key": 3600}, now)
    assert sorted(map(client.ttl, client.keys())) == pytest.approx([3600, KEEP], abs=60)


def test_version_one_as_stored_is_read_whole(tmp_path, redis_server):
    now = int(time.time())
    stored = Tally("job", "Flaky", 1, 2, 3, 4, now - 1, now, "down")
    with closing(sqlite3.connect(tmp_path / "db")) as db, db:
        columns = "hidden, gave_up, discarded, reported, first_seen, last_seen, message"
        db.execute(f"CREATE TABLE tallies (hour, job, cause, {columns})")
        db.execute("PRAGMA user_version = 1")
        db.execute("INSERT INTO tallies VALUES (?,?,?,?,?,?,?,?,?,?)", [now // 3600, *stored])
    key, value = f"frequent_failure:v1:hour:{now // 3600}", f'[1,2,3,4,{now - 1},{now},"down"]'
    redis_server.client().hset(key, '["job", "Flaky"]', value)
    for url in (f"sqlite:///{tmp_path}/db", redis_server.url):
        assert open_ledger(url).read(0) == [stored]


def test_a_file_that_is_deleted_is_made_again(tmp_path):
    ledger = open_ledger(f"sqlite:///{tmp_path}/db")
    ledger.add(tally("before"))
    for file in tmp_path.iterdir():
        file.unlink()
    ledger.add(tally("after"))
    assert [row.job for row in ledger.read(0)] == ["after"]


def test_a_job_that_succeeds_does_no_ledger_io(failures, tmp_path):
    configure(ledger=f"sqlite:///{tmp_path}/db")
    retry_on()(scripted("done"))()
    assert list(tmp_path.iterdir()) == []


@pytest.fixture(params=["down", "hung", "full", "locked", "corrupt", "foreign", "newer"])
def broken(request, tmp_path):
    path, fault = tmp_path / "db", request.param
    if fault == "down":
        with socket.socket() as bound:
            bound.bind(("127.0.0.1", 0))
            yield f"redis://127.0.0.1:{bound.getsockname()[1]}"
    elif fault in ("hung", "full"):
        server = request.getfixturevalue("redis_server")
        server.client().config_set("maxmemory", 1)
        if fault == "hung":
            server.process.send_signal(signal.SIGSTOP)
        yield server.url
    else:
        statement = {"locked": "BEGIN EXCLUSIVE", "newer": "PRAGMA user_version = 2"}
        with closing(sqlite3.connect(path)) as db:
            db.execute(statement.get(fault, "CREATE TABLE theirs (a)"))
            if fault == "corrupt":
                path.write_bytes(b"garbage" * 1000)
            yield f"sqlite:///{path}"


def test_a_broken_ledger_is_tried_once_in_a_while_and_reports_go_out(
    failures, broken, caplog, clock
):
    configure(ledger=broken)
    assert {type(captured(dying())) for _ in range(20)} == {Flaky}
    assert (len(failures.events), caplog.text.count("the ledger failed")) == (10, 1)
    clock(31)
    captured(dying())
    assert caplog.text.count("the ledger failed") == 2


BAD_URLS = [
    "ledger.db",
    "postgres://ann:hunter2@host/db",
    "sqlite://",
    "sqlite:///:memory:",
    "sqlite:////no/such/folder/db",
    "sqlite:///ledger.db?timeout=5",
    "redis://",
    "redis://ann:hunter2/",
    "redis://:hunter2@host/first",
    "redis://host?no_such_option=1",
]


@pytest.mark.parametrize("bad", BAD_URLS)
def test_a_bad_url_is_refused_without_being_repeated(failures, bad):
    with pytest.raises(ValueError, match="ledger") as caught:
        configure(ledger=bad)
    assert "hunter2" not in str(caught.value)


def test_a_bad_url_in_the_environment_fails_as_the_first_job_is_declared():
    code = "import frequent_failure; frequent_failure.transient(print)"
    assert "starts with sqlite:///" in run_python(code, FREQUENT_FAILURE_LEDGER="nonsense").stderr


class TestCommandLine:
    def test_text_is_never_markup_or_terminal_codes(self, url, report, monkeypatch):
        monkeypatch.setenv("FREQUENT_FAILURE_LEDGER", f" {url[:5].upper()}{url[5:]} ")
        open_ledger(url).add(tally("[bold]job", message="[/red] :smile: \x1b[2J\nnext"))
        status, out, _ = report()
        assert (status, "\x1b" in out) == (0, False)
        assert "[bold]job" in out
        assert "[/red] :smile: \\x1b[2J\\nnext" in out
        assert "·" * 22 in out

    @pytest.mark.parametrize("since", ["2h", " 2 Hours ", "90 mins ago", "7200s", "0.1d", None])
    def test_since(self, url, report, since):
        since = since or time.strftime("%Y-%m-%d %H:%Mz", time.gmtime(time.time() - 7200))
        ledger = open_ledger(url)
        ledger.add(tally(at=time.time() - 5 * 3600))
        ledger.add(tally())
        assert [row["hidden"] for row in rows(report, url)] == [2]
        assert [row["hidden"] for row in rows(report, url, "--since", since)] == [1]

    def test_it_says_what_to_do_and_only_reads(self, tmp_path, report):
        url = f"sqlite:///{tmp_path}/db"
        assert "Pass --ledger" in report()[2]
        status, _, complaint = report("--ledger", url)
        assert (status, "there is no file" in complaint, list(tmp_path.iterdir())) == (1, True, [])
        (tmp_path / "db").touch()
        assert "give your workers the same URL" in report("--ledger", url)[1]
        assert rows(report, url) == []
        assert "such as 30m" in report("--since", "lately")[2]
        (tmp_path / "db").write_bytes(b"garbage" * 1000)
        assert report("--ledger", url)[::2] == (
            1,
            "frequent-failure: cannot read the ledger: file is not a database\n",
        )

    def test_a_terminal_that_is_not_utf_8_gets_the_table(self, url):
        open_ledger(url).add(tally("caf\xe9"))
        code = (
            f"from frequent_failure._cli import main; exit(main(['report', '--ledger', {url!r}]))"
        )
        result = run_python(code, PYTHONIOENCODING="ascii")
        assert (result.returncode, "." * 22 in result.stdout) == (0, True)
        assert "caf\\xe9" in result.stdout

    def test_watch_shows_what_arrives(self, url, tmp_path, monkeypatch):
        monkeypatch.setenv("FORCE_COLOR", "1")
        monkeypatch.setenv("TERM", "xterm")
        screen = tmp_path / "screen"
        command = [sys.executable, "-m", "frequent_failure", "report", "--watch", "--ledger", url]
        with screen.open("w") as out, subprocess.Popen(command, stdout=out) as watcher:
            try:
                wait_for(lambda: re.search("No failures|no file", screen.read_text()))
                open_ledger(url).add(tally("newcomer"))
                wait_for(lambda: "newcomer" in screen.read_text())
            finally:
                watcher.kill()
