import pytest
import sentry_sdk
from helpers import Flaky, captured, chain, outcomes, run_python, scripted, tag
from simulation import Service

from frequent_failure import Upstream, attempt, configure, retry_on, transient


def tags(events):
    return [tag(event, "preview") for event in events]


def test_each_attempt_is_the_event_that_it_would_be_and_the_last_is_not_tagged(events, failures):
    configure(preview=True)
    job = transient(Flaky)(scripted(Flaky))
    for number in (1, 2, 3):
        with attempt(number, of=3):
            captured(job)
    assert (tags(events), outcomes(events)) == (["hidden", "hidden", None], [None] * 3)
    assert [chain(event) for event in events] == [["Flaky"]] * 3
    assert all(len(e["exception"]["values"][0]["stacktrace"]["frames"]) > 1 for e in events)


def test_an_event_from_inside_the_job_is_tagged_by_how_the_job_ends(events):
    configure(preview=True)

    @transient(Flaky)
    def job(swallows):
        try:
            raise Flaky
        except Flaky:
            sentry_sdk.capture_exception()
            sentry_sdk.capture_exception()  # which the SDK takes for a duplicate
            if not swallows:
                raise

    for number, swallows in (1, False), (2, False), (1, True):
        with attempt(number, of=2), pytest.raises(Flaky) if not swallows else attempt(1, of=2):
            job(swallows)
    assert tags(events) == ["hidden", None, None]


def test_deaths_that_would_be_thinned_are_tagged_and_thin_nothing_later(failures):
    configure(preview=True)
    job = retry_on(Flaky, attempts=1)(scripted(Flaky))
    for _ in range(15):
        captured(job)
    assert tags(failures.events) == [None] * 10 + ["hidden"] * 5
    configure(preview=False)
    captured(job)
    assert outcomes(failures.events)[15:] == ["gave_up"]


def test_it_sends_no_alert_and_takes_no_other_workers_turn_to(runner, failures):
    configure(preview=True)
    job = transient(Flaky, upstream=Upstream("a", alert_after=10))(Service())
    for _ in range(20):
        runner.send(job)
    runner.work(60)
    assert (set(outcomes(failures.events)), runner.dead) == (set(), [])
    assert [each.outcome for each in failures.decisions].count("upstream_down") == 1
    configure(preview=False)
    runner.work(10)
    assert outcomes(failures.events) == ["upstream_down"]


@pytest.mark.parametrize(
    ("value", "said"),
    [(" True ", "True"), ("1", "True"), ("0", "False"), ("soon", "must be 1 or 0")],
)
def test_the_variable_is_read_as_people_type_it(value, said):
    program = """
        from frequent_failure import transient
        from frequent_failure._settings import settings
        transient()
        print(settings.preview)
    """
    result = run_python(program, FREQUENT_FAILURE_PREVIEW=value)
    assert said in result.stdout + result.stderr


def test_a_helpers_error_that_its_job_swallows_is_not_tagged_since_it_would_be_reported(events):
    configure(preview=True)
    helper = transient(Flaky)(scripted(Flaky))

    @transient(KeyError)
    def job():
        captured(helper)

    with attempt(1, of=2):
        job()
    assert tags(events) == [None]
