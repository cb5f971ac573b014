"""Ends that no rule sees, and the runners' own ways of telling of a failure, on real workers."""

import pytest
from fleet import Fleet, with_own_workers


@with_own_workers(["", "sdk2 logs"], ["celery"])
def test_only_a_death_fails_the_check_in_of_a_beat_task(fleet):
    assert check_ins(fleet) == {"heals": ["ok"], "discards": ["ok"], "dies": ["error"]}


@with_own_workers([""], ["rq"])
def test_or_of_a_cron_job_on_rq(fleet):
    assert check_ins(fleet) == {"heals": ["ok", "ok"], "discards": ["ok"], "dies": ["error"]}


def check_ins(fleet):
    fleet.worker()
    cases = (
        ("flaky", "heals", "503,200"),
        ("discards", "discards", "404"),
        ("no_budget", "dies", "503"),
    )
    for case in cases:
        fleet.ask("send_as_beat", *case)
    fleet.until(lambda: fleet.events() and fleet.runs("heals") == 2)
    fleet.settle()
    ended = [each for each in fleet.sink.check_ins if each["status"] != "in_progress"]
    return {key: [c["status"] for c in ended if c["monitor_slug"] == key] for _, key, _ in cases}


@pytest.mark.parametrize("backend", ["file://{}", "db+sqlite:///{}/results.db"])
def test_a_chord_reports_once_on_any_backend(tmp_path, backend):
    with Fleet("celery", "logs", BACKEND=backend.format(tmp_path)) as fleet:
        fleet.worker()
        fleet.ask("send_chord", ["no_budget", "dies", "503"], ["plain", "after", "200"])
        fleet.until(lambda: "Chord '" in fleet.log())
        fleet.settle()
        assert fleet.outcomes() == ["gave_up"]
