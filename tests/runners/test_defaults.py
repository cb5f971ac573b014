"""`install(default=...)`, with no job edited, on real workers."""

from fleet import with_own_workers


@with_own_workers(["logs default"])
def test_a_default_rule_covers_every_job_and_transient_adds_no_run(fleet):
    own_retries = 1 if fleet.runner in ("celery", "arq") else 4  # these retry only when asked
    expected = {
        ("plain", "dies", "503"): (own_retries, ["gave_up"]),
        ("plain_once", "logs", "503"): (1, ["gave_up"]),
        ("plain_once", "retried", "429,429,200"): (3, []),
        ("policy_small", "own-rule-first", "429"): (3, ["gave_up"]),
        ("left_out", "left-out", "429"): (1, [None]),
        ("plain_once", "bug", "418"): (1, [None]),
    }
    fleet.worker()
    for case in expected:
        fleet.send(*case)
    fleet.until(lambda: all(fleet.runs(case[1]) >= runs for case, (runs, _) in expected.items()))
    fleet.until(lambda: len(fleet.events()) >= 5)
    fleet.settle()
    assert {case: (fleet.runs(case[1]), fleet.outcomes(case[1])) for case in expected} == expected
    assert fleet.outcomes().count(None) == 2


@with_own_workers(["logs default"], ["celery"])
def test_a_default_adds_no_run_to_a_job_that_must_not_repeat_a_write(fleet):
    fleet.worker()
    fleet.send("charges", "charges", "429,502,200")
    fleet.until(fleet.events)
    fleet.settle()
    assert (fleet.runs("charges"), fleet.outcomes()) == (2, ["gave_up"])
