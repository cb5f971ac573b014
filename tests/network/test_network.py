import pickle

import aiohttp
import httpx
import pytest
import redis
from faults import CASES, WHOLE_HTTP
from helpers import captured, run_python, scripted

from frequent_failure import FrequentFailureError, http_status, network, retry_on, transient

ANY_STATUS = http_status(*range(100, 600))


class SdkError(Exception):
    pass


def raised_from(error):
    outer = SdkError()
    outer.__cause__ = error
    return outer


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.client}-{case.fault}")
def test_a_real_fault_is_judged_rightly(case, failures):
    error = case.error()
    outcome = captured(transient(scripted(error)))
    assert isinstance(outcome, FrequentFailureError) is case.transient, repr(error)
    assert network.matches(raised_from(error)) is case.transient
    if case.transient:
        assert isinstance(outcome, type(error))
        for name in [*vars(error), "args", "errno"]:
            assert getattr(outcome, name, None) is getattr(error, name, None)
        copy = pickle.loads(pickle.dumps(outcome))
        assert isinstance(copy, FrequentFailureError)
        # botocore makes a class for each of a service's errors, which no other process can name.
        assert isinstance(copy, type(error)) or type(error).__module__ == "botocore.errorfactory"
        plain = {k: v for k, v in vars(error).items() if isinstance(v, (int, str))}
        assert {name: getattr(copy, name) for name in plain} == plain

    if case.fault.startswith("HTTP "):
        assert http_status(int(case.fault[5:])).matches(error)
        assert not http_status(418).matches(error)
    elif case.client in WHOLE_HTTP - {"botocore"} and case.fault != "redirect loop":
        assert not ANY_STATUS.matches(error)

    # An exhausted urllib3 Retry has lost the response, and its headers with it.
    if case.fault == "HTTP 429" and case.client not in ("urllib3", "requests with Retry"):
        captured(retry_on(attempts=2, wait=0, jitter=0)(scripted(error)))
        assert failures.decisions[-2].retry_in == 7


REFUSALS = [case for case in CASES if case.fault == "refused"]


@pytest.mark.parametrize("case", REFUSALS, ids=lambda case: case.client)
def test_what_was_being_handled_at_the_time_does_not_count(case):
    try:
        open("/no/such/cache")  # noqa: SIM115
    except OSError:
        refusal = case.error()
    assert network.matches(refusal)
    bug = KeyError()
    bug.__context__ = refusal
    assert not network.matches(bug)


@pytest.mark.parametrize(
    "base",
    [
        ConnectionError,
        TimeoutError,
        OSError,
        httpx.HTTPError,
        redis.RedisError,
        aiohttp.ClientError,
    ],
)
@pytest.mark.parametrize("fault", ["refused", "untrusted certificate"])
def test_an_sdks_error_counts_as_its_cause_whatever_its_base(base, fault):
    [case] = [case for case in CASES if case[:2] == ("httpx", fault)]
    error = type("SdkError", (base,), {})("failed")
    error.__cause__ = case.error()
    assert network.matches(error) is case.transient


def test_a_cycle_of_causes_is_permanent():
    first = SdkError()
    first.__cause__ = raised_from(first)
    assert not network.matches(first)


def test_no_client_is_imported_that_the_application_has_not():
    result = run_python("""
        import socket, sys
        from frequent_failure import network
        before = set(sys.modules)
        print(network.matches(socket.gaierror(-2, "")), network.matches(OSError()))
        print(*{"ssl", "http", "asyncio", "requests", "smtplib"} & (set(sys.modules) - before))
    """)
    assert result.stdout.split() == ["True", "False"]
