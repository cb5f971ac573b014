import sys
import time

import pytest
from helpers import Flaky, captured, scripted

from frequent_failure import configure, transient
from frequent_failure._report import upstreams
from frequent_failure._report.settings import settings
from frequent_failure._rules.outage import Health
from frequent_failure._storage import open_ledger


def bring_down(name="Payments"):
    job = transient(Flaky, upstream=name)(scripted(*[Flaky] * 5, "done"))
    for customer in range(5):
        captured(job, customer)
        upstreams.reset()  # as if each ran in another process
    return job


def test_the_report_opens_with_what_is_down_or_was_lately(failures, url, report):
    configure(ledger=url)
    job = bring_down()
    open_ledger(url).hold("payments", ["1"], time.time() + 60)
    first = report("--ledger", url)[1].splitlines()[0]
    assert first.startswith("payments is down since 20")
    assert first.endswith(": 1 job held, last cause Flaky")
    job()
    assert report("--ledger", url)[1].startswith("payments was down from 20")
    assert report("--ledger", url, "--json")[1].startswith("[")


def test_it_is_held_and_released_by_hand(failures, url, command):
    configure(ledger=url)
    use = upstreams.Use(upstreams.Upstream("payments"), "payments")
    assert use.admits("job")
    for words, admits in (
        (("hold", " PAYMENTS", "--for", "30 Min"), False),
        (("release", "payments"), True),
    ):
        assert command(*words, "--ledger", url)[0] == 0
        upstreams.reset()
        assert use.admits("job") is admits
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
    assert (stats["cmdstat_hget"]["calls"], "cmdstat_eval" in stats) == (3, False)


def test_with_a_broken_ledger_a_process_decides_alone(failures, redis_server):
    configure(ledger=redis_server.url)
    redis_server.stop()
    job = transient(Flaky, upstream="a")(scripted(*[Flaky] * 5, "done"))
    for customer in range(6):
        captured(job, customer)
    assert failures.decisions[-1].outcome == "recovered"


@pytest.mark.parametrize(("age", "kept"), [(0, ["0", "1"]), (2 * 86400, ["2"])])
def test_a_full_ledger_forgets_only_what_is_old(failures, url, monkeypatch, age, kept):
    configure(ledger=url)
    ledger, now = settings.ledger.shared, time.time()
    monkeypatch.setattr(sys.modules[type(ledger).__module__], "MAX_UPSTREAMS", 2)
    for name, changed in enumerate([now - age, now - age, now]):
        assert ledger.swap(str(name), None, Health(changed).dumps())[0]
    assert sorted(name for name, *_ in ledger.upstreams(now)) == kept
    assert not ledger.swap(kept[0], None, "{}")[0]


def test_held_jobs_are_listed_from_either_end_until_their_time_is_up(url):
    ledger, now = open_ledger(url), time.time()
    for seconds, jobs in (30, ["c"]), (10, ["a", "gone"]), (20, ["b"]), (-1, ["gone"]):
        ledger.hold("payments", jobs, now + seconds)
    assert ledger.held("payments", now, 9, newest=False) == ["a", "b", "c"]
    assert ledger.held("payments", now, 2, newest=True) == ["c", "b"]


def test_a_namespace_keeps_ledgers_apart(redis_server):
    staging = open_ledger(f"{redis_server.url}?namespace=staging:&socket_keepalive=true")
    staging.swap("a", None, Health().dumps())
    assert redis_server.client().keys() == [b"staging:frequent_failure:v1:upstreams"]
    assert (len(staging.upstreams(0)), open_ledger(redis_server.url).upstreams(0)) == (1, [])
