"""What docs/choosing-a-rule.md says of each of its jobs, on the simulated worker."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
import responses
from helpers import HOUR, outcomes

PAGE = Path(__file__).parents[1] / "docs/choosing-a-rule.md"
CHARGES = "https://pay.example.com/charges"


@pytest.fixture(scope="module")
def guide():
    names = {"__name__": "guide"}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)), names)
    return SimpleNamespace(**names)


@pytest.fixture
def worker(failures, guide):
    return failures.worker(guide.app)


def fates(worker):
    return [(job.state, job.calls) for job in worker.jobs]


@responses.activate
@pytest.mark.parametrize("answer", [{"body": requests.ReadTimeout()}, {"status": 500}])
def test_a_payment_that_may_have_been_made_is_reported_and_not_repeated(
    guide, worker, failures, answer
):
    responses.post(CHARGES, **answer)
    guide.charge.delay(1)
    worker.run()
    assert (fates(worker), outcomes(failures.events)) == ([("dead", 1)], [None])


@responses.activate
def test_a_payment_that_was_turned_away_is_tried_again(guide, worker, failures):
    responses.post(CHARGES, status=429)
    responses.post(CHARGES, status=200)
    guide.charge.delay(1)
    worker.run()
    assert (fates(worker), failures.events) == ([("done", 2)], [])


@responses.activate
def test_a_dead_webhook_holds_up_nobody_and_ends_quietly_after_six_hours(guide, worker, failures):
    for host, status in ("dead", 503), ("gone", 410), ("sound", 200):
        responses.post(f"https://{host}.example.com/", status=status)
    for _ in range(6):
        guide.deliver_webhook.delay("https://dead.example.com/", {})
    worker.run(60)
    guide.deliver_webhook.delay("https://gone.example.com/", {})
    guide.deliver_webhook.delay("https://sound.example.com/", {})
    worker.run(1)
    assert fates(worker)[6:] == [("discarded", 1), ("done", 1)]
    worker.run(6 * HOUR - 100)
    assert {job.state for job in worker.jobs[:6]} == {"waiting"}
    worker.run()
    assert ({job.state for job in worker.jobs[:6]}, failures.events) == ({"discarded"}, [])


@pytest.mark.parametrize(
    ("status", "fate", "waits"),
    [(429, "waiting", True), (529, "waiting", True), (401, "dead", False)],
)
def test_an_llm_call_waits_as_the_vendor_asks_unless_its_key_is_bad(
    guide, worker, failures, upstream, monkeypatch, status, fate, waits
):
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    monkeypatch.setenv("OPENAI_BASE_URL", upstream.url)
    upstream.answer = lambda request: (status, {"Retry-After": "40"})
    guide.summarise.delay("a text")
    worker.run(39)
    assert (fates(worker), len(failures.events)) == ([(fate, 1)], 0 if waits else 1)


@responses.activate
@pytest.mark.parametrize(
    ("statuses", "expected"), [([503, 200], []), ([503], ["upstream_down"] * 2)]
)
def test_a_periodic_job_makes_one_event_an_hour_in_an_outage_and_none_for_a_blip(
    guide, worker, failures, statuses, expected
):
    for status in statuses:
        responses.get("https://rates.example.com/latest", status=status)
    tick = guide.app.conf.beat_schedule["rates"]
    for _ in range(90):
        guide.app.tasks[tick["task"]].apply_async(**tick["options"])
        worker.run(tick["schedule"])
    assert outcomes(failures.events) == expected
