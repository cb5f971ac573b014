import logging

from helpers import Flaky, Gone, captured, scripted

from frequent_failure import Decision, configure, retry_on


def counts(events):
    return [event["contexts"]["frequent_failure"]["count"] for event in events]


def dying(error=Flaky):
    return retry_on(Flaky, Gone, attempts=1)(scripted(error))


def test_a_flood_is_thinned_to_one_issue_but_every_job_is_logged(events, failures, caplog):
    job = dying()
    assert all(type(captured(job)) is Flaky for _ in range(120))
    assert counts(events) == [*range(1, 11), 30, 100]
    titles = [event["exception"]["values"][-1]["value"] for event in events]
    assert (titles[0], titles[-1][-21:]) == ("run 1", "(100 times this hour)")
    assert len({tuple(event["fingerprint"]) for event in events}) == 1
    assert [record.levelno for record in caplog.records] == [logging.WARNING] * 120
    assert sum(decision.reported for decision in failures.decisions) == 12


def test_each_cause_has_its_own_window_which_closes_after_an_hour(failures, clock):
    for _ in range(15):
        captured(dying())
    captured(dying(Gone))
    clock(3590)
    captured(dying())
    clock(10)
    captured(dying())
    assert counts(failures.events) == [*range(1, 11), 1, 1]


def test_bugs_are_never_thinned(failures):
    for _ in range(15):
        captured(dying(KeyError))
    assert len(failures.events) == 15


def test_thinning_can_be_turned_off(failures):
    configure(thin=False)
    for _ in range(15):
        captured(dying())
    assert counts(failures.events) == list(range(1, 16))


def test_a_listener_gets_each_decision(failures):
    seen = []
    configure(on_failure=seen.append)
    configure(thin=True)  # leaves the listener be
    captured(retry_on(Flaky, attempts=2, jitter=0)(scripted(Flaky("at http://h/?k=v"))))
    facts = "helpers.scripted.<locals>.job", "helpers.Flaky", "at http://h/?k=[redacted]"
    assert seen == [
        Decision(*facts, attempt=1, outcome="hidden", retry_in=3),
        Decision(*facts, attempt=2, outcome="gave_up", reported=True),
    ]
