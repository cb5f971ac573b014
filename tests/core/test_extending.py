"""Adapters and client rules from outside the package."""

import pytest
from helpers import Flaky, captured, decided, is_wrapper, outcomes, scripted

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
