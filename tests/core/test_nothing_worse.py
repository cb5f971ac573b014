"""Random ordinary jobs, run with this library and without it."""

import logging
from typing import NamedTuple

import sentry_sdk
from helpers import Flaky, chain, tag
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from frequent_failure import configure, transient
from frequent_failure.runners import Run, register_control_flow, supervise

BUDGET = 3
log = logging.getLogger("app")


class Again(Exception):
    pass


class Abandon(Exception):
    pass


class Wrapped(Exception):
    pass


register_control_flow(Again, Abandon)
CAPTURES = {
    "nothing": lambda error: None,
    "log": lambda error: log.exception("failed"),
    "capture": sentry_sdk.capture_exception,
    "quote": lambda error: log.error("failed: %s", error),
    "remark": lambda error: log.error("something else"),
}


class Layer(NamedTuple):
    """A function that calls the next, and handles its `Flaky`."""

    is_decorated: bool
    capture: str
    then: str


def build(layers, script, runs, ours):
    def work():
        step = script[min(len(runs), len(script)) - 1]
        if step:
            raise step(f"run {len(runs)}")

    def around(inner, layer):
        def function():
            try:
                return inner()
            except Flaky as error:
                CAPTURES[layer.capture](error)
                if layer.then == "raise":
                    raise
                if layer.then == "bug":
                    return {}["bug"]
                if layer.then != "swallow":
                    raise {"wrap": Wrapped, "again": Again, "abandon": Abandon}[
                        layer.then
                    ] from error

        return transient(Flaky)(function) if ours and layer.is_decorated else function

    for layer in layers:
        work = around(work, layer)
    return work


class Message(Run):
    max_attempts = BUDGET

    def count(self):
        return self.id

    def leave(self, error, ask):
        return error

    def will_rerun(self, signal):
        return isinstance(signal, Again) and self.id < BUDGET


def work_off(layers, script, ours):
    """A runner that retries `Flaky` and `Again`, and captures every error but its own signals."""
    runs = []
    job = build(layers, script, runs, ours)
    entry = supervise(job, lambda: Message(job, "job", len(runs), (), {})) if ours else job
    ending = None
    while len(runs) < BUDGET:
        runs.append(None)
        with sentry_sdk.isolation_scope():
            try:
                entry()
            except (Again, Abandon) as signal:
                ending = signal.__class__
            except Exception as error:
                ending = error.__class__
                sentry_sdk.capture_exception()
            else:
                ending = None
        if ending not in (Flaky, Again):
            break
    return len(runs), ending


def bugs(events):
    """All that Sentry groups them by."""
    return [
        [
            (each["type"], each["value"], [f["lineno"] for f in each["stacktrace"]["frames"]])
            for each in event["exception"]["values"]
        ]
        for event in events
        if "exception" in event and chain(event)[-1] in ("KeyError", "Wrapped")
    ] + [e["logentry"] for e in events if e.get("logentry", {}).get("message") == "something else"]


endings = st.sampled_from(["raise"] * 4 + ["swallow", "bug", "wrap", "again", "abandon"])
layers = st.builds(Layer, st.booleans(), st.sampled_from(list(CAPTURES)), endings)
scripts = st.lists(st.sampled_from([Flaky, Flaky, Flaky, KeyError, None]), min_size=1, max_size=3)


@settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(layers, min_size=1, max_size=3), scripts)
def test_no_death_goes_unheard_no_bug_changes_and_the_noise_never_grows(
    events, failures, stack, script
):
    configure(thin=False)
    results = []
    for ours in (False, True):
        del events[:]
        ending = work_off(stack, script, ours)
        failures.exit()
        results.append((ending, list(events)))
    (ending, stock), (our_ending, ours) = results

    assert our_ending == ending
    assert bugs(ours) == bugs(stock)
    assert len(ours) <= len(stock)
    runs, last = ending

    def about_the_end(events):
        return [
            e
            for e in events
            if f"run {runs}" in str(e.get("exception")) or f"run {runs}" in str(e.get("logentry"))
        ]

    if about_the_end(stock):
        assert about_the_end(ours)
    if last is None and all(layer.then == "raise" for layer in stack) and stack[0].is_decorated:
        assert not [event for event in ours if "exception" in event or tag(event, "job")]
