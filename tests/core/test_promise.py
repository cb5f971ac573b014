"""The promise, over random stacks of rules and sequences of failures."""

import functools

from helpers import Flaky, Gone, captured, outcomes, scripted
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from frequent_failure import (
    FrequentFailureError,
    attempt,
    configure,
    discard_on,
    retry_on,
    transient,
)

kinds = st.sets(st.sampled_from([Flaky, Gone, OSError]), min_size=1).map(
    lambda chosen: tuple(sorted(chosen, key=str))
)
rules = st.tuples(st.sampled_from([transient, retry_on, discard_on]), kinds, st.integers(1, 6))
scripts = st.lists(st.sampled_from([Flaky, Gone, OSError, Flaky, KeyError, "done"]), min_size=1)
REPORT_AFTER = 4


def decorate(function, stack, layered):
    for verb, listed, attempts in stack:
        options = {} if verb is discard_on else {"report_after": REPORT_AFTER}
        if verb is retry_on:
            options["attempts"] = attempts
        function = verb(*listed, **options)(function)
        if layered:
            function = functools.wraps(function)(functools.partial(function))
    return function


def expected(stack, script, budget):
    """The runs, and how the job ends, worked out from the rules alone."""
    for run in range(1, budget + 1):
        step = script[min(run, len(script)) - 1]
        if step == "done":
            return run, "healed"
        verb, _, attempts = next((rule for rule in stack if step in rule[1]), (None, (), 0))
        if verb is None:
            return run, "bug"
        if verb is discard_on:
            return run, "discarded"
        if run == budget or (verb is retry_on and run >= attempts):
            return run, "dead"


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(rules, min_size=1, max_size=4), scripts, st.integers(1, 7), st.data())
def test_the_promise_holds(failures, stack, script, budget, data):
    configure(thin=False)
    del failures.events[:], failures.decisions[:]
    in_process = all(verb is not transient for verb, *_ in stack) and data.draw(st.booleans())
    layered = not in_process and data.draw(st.booleans())
    function = scripted(*script, is_async=not layered and data.draw(st.booleans()))
    job = decorate(function, stack, layered)

    if in_process:
        budget, result = 99, captured(job)
    else:
        for number in range(1, budget + 1):
            with attempt(number, of=budget):
                result = captured(job)
            if not isinstance(result, FrequentFailureError):
                break
    failures.exit()

    runs, end = expected(stack, script, budget)
    early = ["still_failing"] * (runs > REPORT_AFTER)
    assert len(function.runs) == runs
    assert outcomes(failures.events) == early + {"dead": ["gave_up"], "bug": [None]}.get(end, [])
    assert len(failures.decisions) == runs - (end in ("healed", "bug"))
    last = script[min(runs, len(script)) - 1]
    assert type(result) is {"healed": str, "discarded": type(None)}.get(end, last)
