"""A preview, on real workers, beside the same jobs with no library and with it switched on."""

import json
from collections import Counter

import pytest
from fleet import RUNNERS, Fleet
from helpers import chain, tag

JOBS = {
    "heals": ("flaky", "503,503,200"),
    "dies": ("flaky", "503"),
    "logs": ("captures", "503,200"),
    "bug": ("no_budget", "418"),
    "discarded": ("discards_once", "404"),
}
#: The same without rules of their own, on a runner that retries only what it is told to.
BARE = {
    "heals": ("retries_itself", "503,503,200"),
    "dies": ("retries_itself", "503"),
    "logs": ("plain_once", "503"),
    "bug": ("plain_once", "418"),
}


def events_of(runner, flags, jobs):
    with Fleet(runner, flags) as fleet:
        fleet.worker()
        for key, (job, script) in jobs.items():
            fleet.send(job, key, script)
        fleet.until(lambda: all(map(fleet.runs, jobs)))
        fleet.settle(5 if runner == "arq" else 2)
        fleet.command("report")
        return fleet.events()


def summary(events):
    """Each event's exceptions, and the last part of its request's path."""
    texts = (json.dumps(event.get("exception", {}).get("values", [{}])[-1]) for event in events)
    keys = (next((key for key in JOBS if f"/{key}?" in text), "other") for text in texts)
    return Counter(
        (key, str("exception" in e and chain(e))) for key, e in zip(keys, events, strict=True)
    )


@pytest.mark.parametrize("runner", RUNNERS)
def test_sentry_gets_what_it_would_and_what_is_not_tagged_is_what_stays(runner, capsys):
    # Celery and arq would not retry the decorated jobs without us.
    jobs, flags = (BARE, "quiet") if runner in ("celery", "arq") else (JOBS, "")
    flags += " sdk2 logs integration" if runner in ("arq", "huey", "taskiq") else " logs"
    stock, live = (events_of(runner, f"{flags} {mode}", jobs) for mode in ("stock", ""))
    previewed = events_of(runner, f"{flags} preview", jobs)
    assert summary(previewed) == summary(stock)
    assert {tag(event, "outcome") for event in previewed} == {None}
    staying = [event for event in previewed if tag(event, "preview") != "hidden"]
    assert len(staying) == len(live) < len(previewed)
    line = f"Preview: Sentry got {len(previewed)} events, and would have got {len(live)}."
    assert line in capsys.readouterr().out


@pytest.mark.parametrize(("runner", "flags"), [("celery", ""), ("arq", "sdk2")])
def test_a_rule_still_retries_and_shows_what_it_hid(runner, flags):
    with Fleet(runner, f"preview {flags}") as fleet:
        fleet.worker()
        fleet.send("flaky", "heals", "503,200")
        fleet.send("discards_once", "discarded", "404")
        fleet.until(lambda: fleet.runs("heals") == 2 and len(fleet.events()) >= 2)
        fleet.settle()
        assert [(chain(e), tag(e, "preview")) for e in fleet.events()] == [
            (["HTTPError"], "hidden")
        ] * 2


@pytest.mark.parametrize("flags", ["early", "early logs"])
def test_with_no_integration_it_adds_no_event(flags):
    stock, previewed = (events_of("dramatiq", f"{flags} {m}", JOBS) for m in ("stock", "preview"))
    assert summary(previewed) == summary(stock)
