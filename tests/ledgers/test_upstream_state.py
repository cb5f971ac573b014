import json
import sys
import time

import pytest
from helpers import Flaky, captured, run_python, scripted

from frequent_failure import Upstream, attempt, configure, transient
from frequent_failure._ledger import open_ledger
from frequent_failure._settings import settings
from frequent_failure._upstreams.call import UpstreamCall
from frequent_failure._upstreams.circuit import CircuitState
from frequent_failure._upstreams.shared import circuits


def bring_down(name="Payments"):
    job = transient(Flaky, upstream=name)(scripted(*[Flaky] * 5, "done"))
    for customer in range(5):
        captured(job, customer)
        circuits.clear()  # as if each ran in another process
    return job


def test_the_report_opens_with_what_is_down_or_was_lately(failures, url, report):
    configure(ledger=url)
    job = bring_down()
    open_ledger(url).hold("payments", ["1"], time.time() + 60)
    first = report("--ledger", url)[1].splitlines()[0]
    assert first.startswith("payments is down since 20")
    assert first.endswith(": 1 job held, last cause Flaky")
    job()
    assert "1 job held, 4 let through a second" in report("--ledger", url)[1]
    open_ledger(url).hold("payments", ["1"], 0)
    job()
    assert report("--ledger", url)[1].startswith("payments was down from 20")
    assert report("--ledger", url, "--json")[1].startswith("[")


def test_it_is_held_and_released_by_hand(failures, url, command):
    configure(ledger=url)
    use = UpstreamCall(Upstream("payments"), "payments", "job")
    assert use.admits()
    for words, admits in (
        (("hold", " PAYMENTS", "--for", "30 Min"), False),
        (("release", "payments"), True),
    ):
        assert command(*words, "--ledger", url)[0] == 0
        circuits.clear()
        assert use.admits() is admits
    assert "The ledger knows: payments" in command("release", "paymnets", "--ledger", url)[2]
    assert "such as 30m" in command("hold", "payments", "--for", "a while")[2]


def test_a_hold_on_a_mistyped_path_makes_no_file(tmp_path, command):
    assert command("hold", "a", "--for", "1m", "--ledger", f"sqlite:///{tmp_path}/db")[0] == 1
    assert list(tmp_path.iterdir()) == []


def test_a_healthy_upstream_costs_one_read_a_second(failures, redis_server, monkeypatch):
    configure(ledger=redis_server.url)
    job, now = transient(upstream="a")(scripted("done")), time.time()
    for tenths in range(25):
        monkeypatch.setattr(time, "time", lambda tenths=tenths: now + tenths / 10 + 0.001 * tenths)
        job()
    stats = redis_server.client().info("commandstats")
    # And one write ever, with a read inside it, so that the ledger lists the name.
    assert (stats["cmdstat_hget"]["calls"], stats["cmdstat_eval"]["calls"]) == (4, 1)


def test_with_a_broken_ledger_a_process_decides_alone(failures, redis_server):
    configure(ledger=redis_server.url)
    redis_server.stop()
    job = transient(Flaky, upstream="a")(scripted(*[Flaky] * 5, "done"))
    for customer in range(6):
        captured(job, customer)
    assert failures.decisions[-1].outcome == "recovered"


@pytest.mark.parametrize(
    ("first", "kept"),
    [
        (lambda now: CircuitState(now - 9), ["1", "2"]),
        (lambda now: CircuitState(now - 9, down_since=1), ["0", "2"]),
        (lambda now: CircuitState(now - 2 * 86400, down_since=1), ["1", "2"]),
        (lambda now: CircuitState(now - 2 * 86400, held_until=now + 9), ["0", "2"]),
    ],
)
def test_a_full_ledger_forgets_the_oldest_that_holds_no_job(url, monkeypatch, first, kept):
    ledger, now = open_ledger(url), time.time()
    monkeypatch.setattr(sys.modules[type(ledger).__module__], "MAX_UPSTREAMS", 2)
    for name, state in enumerate([first(now), CircuitState(now - 1), CircuitState(now)]):
        assert ledger.swap(str(name), None, state.dumps())[0]
    assert sorted(name for name, *_ in ledger.upstreams(now)) == kept
    assert not ledger.swap(kept[0], None, "{}")[0]


def test_an_outage_is_shared_after_1100_hosts_have_each_failed_once(failures, url, caplog):
    configure(ledger=url)
    caplog.set_level("ERROR")
    job = transient(Flaky, upstream=lambda host: host)(scripted(Flaky))
    for host in range(1100):
        with attempt(1, of=2), pytest.raises(Flaky):
            job(host)
    bring_down()
    assert CircuitState.loads(settings.ledger.shared.upstream("payments", 0)[0]).down_since


def test_a_plain_call_that_is_retried_in_other_processes_is_one_job(url):
    program = """
        import dataclasses, sys, uuid
        from frequent_failure import transient

        class Client: pass

        Order = dataclasses.make_dataclass("Order", ["id", "note"], frozen=True)

        @transient(KeyError, upstream="a")
        def charge(client, order, tags): raise KeyError

        charge(Client(), Order(uuid.UUID(int=NUMBER), None), tags={"x", "y"})
    """
    for number in "112":
        result = run_python(program.replace("NUMBER", number), FREQUENT_FAILURE_LEDGER=url)
        assert "FrequentFailureError" in result.stderr or "KeyError" in result.stderr
    state = CircuitState.loads(open_ledger(url).upstream("a", 0)[0])
    assert [each.failures for each in state.history] == [2, 1]


def test_the_first_stored_form_still_holds_jobs_and_is_still_written(failures, url):
    configure(ledger=url)
    now, work = time.time(), scripted("done")
    call = UpstreamCall(Upstream("a"), "a", "helpers.scripted.<locals>.job")
    stored = {
        **{"changed": now, "failing": list("12345"), "jobs": [call.function], "suspects": ["0"]},
        **{"cause": "503", "down_since": now - 60, "next_probe": now + 60, "last_alert": now},
        **{"limited_until": 0, "limited": [], "held_until": 0, "last_outage": [1, 2, 3]},
    }
    ledger = open_ledger(url)
    ledger.swap("a", None, json.dumps(stored))
    ledger.hold("a", ["1"], now + 60)
    assert not call.admits()
    transient(upstream="a")(work)()
    written = json.loads(ledger.upstream("a", now)[0])
    # The three lists of ids are hints, which each release keeps for itself.
    same = set(stored) - {"changed", "next_probe", "failing", "limited", "suspects"}
    assert {key: written[key] for key in same} == {key: stored[key] for key in same}
    assert (written["pace"], bool(written["failing"])) == (4, True)


def test_held_jobs_are_listed_from_either_end_until_their_time_is_up(url):
    ledger, now = open_ledger(url), time.time()
    for seconds, jobs in (30, ["c"]), (10, ["a", "gone"]), (20, ["b"]), (-1, ["gone"]):
        ledger.hold("payments", jobs, now + seconds)
    assert ledger.held("payments", now, 9, newest=False) == ["a", "b", "c"]
    assert ledger.held("payments", now, 2, newest=True) == ["c", "b"]


def test_a_namespace_keeps_ledgers_apart(redis_server):
    staging = open_ledger(f"{redis_server.url}?namespace=staging:&socket_keepalive=true")
    staging.swap("a", None, CircuitState().dumps())
    assert redis_server.client().keys() == [b"staging:frequent_failure:v1:upstreams"]
    assert (len(staging.upstreams(0)), open_ledger(redis_server.url).upstreams(0)) == (1, [])


def test_workers_that_keep_no_history_count_the_same_run_of_failures(failures, url):
    configure(ledger=url)
    ledger, job = open_ledger(url), transient(Flaky, upstream="a")(scripted(Flaky()))
    with pytest.raises(Flaky):
        job()
    text = ledger.upstream("a", 0)[0]
    written = json.loads(text)
    assert (len(written["failing"]), len(written["jobs"])) == (1, 1)
    theirs = {"changed": time.time(), "failing": [*written["failing"], *"bcd"]}
    ledger.swap("a", text, json.dumps({**theirs, "jobs": written["jobs"]}))
    with pytest.raises(Flaky):
        job("another")
    assert CircuitState.loads(ledger.upstream("a", 0)[0]).down_since
