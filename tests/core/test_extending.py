"""Adapters and client rules from outside the package."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import sentry_sdk
from helpers import Flaky, captured, chain, decided, is_wrapper, outcomes, scripted

from frequent_failure import clients, discard_on, http_status, network, retry_on, transient
from frequent_failure.runners import Run, register_control_flow, supervise


class Fatal(Exception):
    pass


class Plain(Run):
    """A runner with a budget of three runs, which only `Fatal` stops sooner."""

    max_attempts = 3

    def count(self):
        return self.args[0]

    def leave(self, error, ask):
        return error

    def stop(self, error):
        return Fatal()


class Awaited(Plain):
    async def count(self):
        return self.args[0]

    async def leave(self, error, ask):
        return error


def under(kind, function):
    return supervise(function, lambda *args: kind(function, "job", "id", args, {}))


@pytest.mark.parametrize("kind", [Plain, Awaited])
@pytest.mark.parametrize("rule", [transient(Flaky), retry_on(Flaky, attempts=9)])
def test_no_rule_goes_past_a_budget_that_the_adapter_cannot_exceed(events, failures, kind, rule):
    job = under(kind, rule(scripted(Flaky)))
    assert [is_wrapper(captured(job, number)) for number in (1, 2, 3)] == [True, True, False]
    assert decided(failures) == [("hidden", 1), ("hidden", 2), ("gave_up", 3)]


def test_an_adapter_says_which_exception_stops_its_runner(events):
    error = captured(under(Plain, retry_on(Flaky, attempts=1)(scripted(Flaky))), 1)
    assert (type(error), type(error.__cause__), outcomes(events)) == (Fatal, Flaky, ["gave_up"])


class Forking(Plain):
    short_lived = True


@pytest.mark.parametrize(
    ("number", "step", "flushes"), [(1, "done", 0), (1, Flaky, 0), (3, Flaky, 1)]
)
def test_a_short_lived_run_waits_for_sentry_only_after_a_report(
    failures, monkeypatch, number, step, flushes
):
    monkeypatch.setattr(sentry_sdk.get_client(), "flush", flush := scripted(None))
    captured(under(Forking, transient(Flaky, upstream="a")(scripted(step))), number)
    assert len(flush.runs) == flushes


class Killed(Plain):
    def why_killed(self, error):
        return "it ran past its time limit" if isinstance(error, Fatal) else None

    def leave(self, error, ask):
        return None


def test_a_kill_is_reported_though_it_is_raised_from_a_failure_that_was(failures):
    @transient(Flaky)
    def job(number):
        with ThreadPoolExecutor() as pool:  # where a helper that gives up is reported at once
            error = pool.submit(retry_on(Flaky, attempts=1)(scripted(Flaky))).exception()
        raise Fatal from error

    captured(under(Killed, job), 1)
    assert [chain(event)[-1] for event in failures.events] == ["Flaky", "JobKilledError"]


class Unreachable(Plain):
    def postpone(self, error, wait):
        raise ConnectionError("the broker is down")


def test_a_job_that_cannot_be_postponed_is_reported_with_no_attempt_spent(failures):
    job = transient(Flaky, upstream="a")(scripted(Flaky))
    for id in "abcdef":
        captured(supervise(job, lambda *args, id=id: Unreachable(job, "job", id, args, {})), 2)
    assert decided(failures)[-1] == ("gave_up", 0)
    assert "gave up waiting: its retry could not" in failures.events[-1]["logentry"]["formatted"]


@pytest.mark.parametrize("name", ["expects", "why_killed", "integration_for"])
def test_a_method_that_is_never_awaited_cannot_be_async(name):
    with pytest.raises(TypeError, match=f"{name} must be a plain def"):
        type("Mistaken", (Plain,), {name: Awaited.count})


class Snooze(Exception):
    pass


class Skip(Exception):
    pass


@pytest.mark.parametrize(("signal", "given"), [(Snooze, Snooze), (Skip, f"{__name__}.Skip")])
def test_a_registered_signal_passes_through_every_rule(failures, signal, given):
    job = discard_on(Exception)(scripted(signal))
    assert job() is None
    register_control_flow(given)
    assert type(captured(job)) is signal


def test_a_client_rule_registers_itself(failures):
    class VendorError(Exception):
        pass

    busy = VendorError(429, {"retry-after": "40"})
    assert not network.matches(busy)
    clients.register(VendorError, lambda error: clients.response(*error.args))
    assert http_status(404).matches(VendorError(404))
    captured(retry_on(network, attempts=2, jitter=0)(scripted(busy)))
    assert failures.decisions[0].retry_in == 40
