import logging

import pytest
import requests
import sentry_sdk
from helpers import Flaky, Gone, captured, outcomes, scripted
from loopback import Sink, wait_for

from frequent_failure import Decision, before_send, configure, retry_on


def counts(events):
    return [event["contexts"]["frequent_failure"]["count"] for event in events]


def dying(error=Flaky):
    return retry_on(Flaky, Gone, attempts=1)(scripted(error))


def test_a_flood_is_thinned_to_one_issue_but_every_job_is_logged(events, failures, caplog):
    job = dying()
    assert all(type(captured(job)) is Flaky for _ in range(120))
    assert counts(events) == [*range(1, 11), 30, 100]
    titles = [event["exception"]["values"][-1]["value"] for event in events]
    assert (titles[0], titles[-1]) == ("run 1", "[at least 100 times this hour] run 100")
    assert len({tuple(event["fingerprint"]) for event in events}) == 1
    assert [record.levelno for record in caplog.records] == [logging.WARNING] * 120
    assert sum(decision.reported for decision in failures.decisions) == 12


def test_each_cause_has_its_own_window_which_closes_after_an_hour(failures, clock):
    for _ in range(15):
        captured(dying())
    captured(dying(Gone))
    clock(3590)
    captured(dying())  # sent only because five minutes have passed, and with this hour's count
    captured(dying())
    assert counts(failures.events) == [*range(1, 11), 1, 16]
    clock(10)
    captured(dying())
    assert counts(failures.events) == [*range(1, 11), 1, 16, 1]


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


@retry_on(requests.HTTPError, attempts=1)
def answered(status, host="a.test"):
    response = requests.Response()
    response.status_code, response.url = status, f"https://{host}/"
    response.raise_for_status()


@pytest.mark.parametrize("other", [(429, "a.test"), (503, "b.test")])
def test_another_status_or_host_is_news(failures, other):
    for _ in range(15):
        captured(answered, 503)
    captured(answered, *other)
    assert counts(failures.events) == [*range(1, 11), 1]


def test_past_twenty_hosts_the_rest_share_a_count(failures):
    for customer in range(40):
        captured(answered, 503, f"{customer}.test")
    captured(answered, 503, "0.test")
    assert counts(failures.events) == [*[1] * 20, *range(1, 11), 2]


def test_early_reports_do_not_thin_deaths(failures):
    job = retry_on(Flaky, attempts=2, report_after=1)(scripted(*[Flaky, "done"] * 12, Flaky))
    for _ in range(13):
        captured(job)
    assert outcomes(failures.events) == ["still_failing"] * 10 + ["gave_up"]
    title = failures.events[0]["exception"]["values"][-1]["value"]
    assert title.startswith("[is still failing after 1 attempt")


def test_only_events_that_the_sdk_took_are_counted(failures):
    options = sentry_sdk.get_client().options
    for options["before_send"] in [lambda event, hint: None] * 12 + [before_send] * 2:
        captured(dying())
    assert counts(failures.events) == [1, 2]


def test_nor_are_those_that_sentry_refused(failures):
    class Limiting(Sink):
        refuses = True

        def answer(self, request):
            answer = super().answer(request)
            if not self.refuses:
                return answer
            self.events.clear()
            return 429, {"Retry-After": "1"}

    with Limiting() as sink:
        client = sentry_sdk.Client(sink.dsn, default_integrations=False, before_send=before_send)
        sentry_sdk.get_global_scope().set_client(client)
        for _ in range(12):
            captured(dying())
        client.flush()
        sink.refuses = False
        wait_for(client.transport.is_healthy)
        captured(dying())
        client.close()
        assert outcomes(sink.events) == ["gave_up"]


def test_while_deaths_go_on_one_is_sent_every_five_minutes(failures, clock):
    for minutes in [0] * 12 + [1] * 11:
        clock(minutes * 60)
        captured(dying())
    assert counts(failures.events) == [*range(1, 11), 17, 22]
