import gzip
import pickle
import sqlite3
from contextlib import closing

import aiohttp
import aiohttp.web
import httpx
import psycopg
import pytest
import redis
import requests
import sqlalchemy
import starlette.exceptions
from botocore.retries import standard
from clients import CLIENTS, Target, postgres_options
from faults import WHOLE_HTTP
from helpers import call, captured, run_python, scripted, tag
from sending import check_not_sent
from servers import PostgresServer
from table import CASES
from wire import Wire

from frequent_failure import (
    FrequentFailureError,
    deadlock,
    http_status,
    network,
    retry_on,
    transient,
)
from frequent_failure.clients import _botocore

ANY_STATUS = http_status(*range(100, 600))
# Their errors keep none.
WITHOUT_HEADERS = ("urllib3", "requests with Retry", "twilio", "gitlab", "telegram")


class SdkError(Exception):
    pass


def raised_from(error):
    outer = SdkError()
    outer.__cause__ = error
    return outer


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.client}-{case.fault}")
def test_a_real_fault_is_judged_rightly(case, failures):
    error, arrived = case.meet()
    check_not_sent(case, error, arrived)
    outcome = captured(transient(scripted(error)))
    assert isinstance(outcome, FrequentFailureError) is case.transient, repr(error)
    assert network.matches(raised_from(error)) is case.transient
    if case.transient:
        assert isinstance(outcome, type(error))
        for name in [*vars(error), "args", "errno"]:
            assert getattr(outcome, name, None) is getattr(error, name, None)
        copy = pickle.loads(pickle.dumps(outcome))
        assert isinstance(copy, FrequentFailureError)
        # No other process can name the classes that botocore and confluent-kafka make.
        assert isinstance(copy, type(error)) or type(error).__module__ in (
            "botocore.errorfactory",
            "cimpl",
        )
        plain = {k: v for k, v in vars(error).items() if isinstance(v, (int, str))}
        assert {name: getattr(copy, name) for name in plain} == plain

    assert deadlock.matches(error) is case.fault.startswith("deadlock")
    if case.fault.startswith("HTTP "):
        assert http_status(int(case.fault[5:8])).matches(error)
        assert not http_status(418).matches(error)
    elif case.client in WHOLE_HTTP - {"botocore"} and case.fault != "redirect loop":
        assert not ANY_STATUS.matches(error)

    names_a_wait = case.fault == "HTTP 429" and case.client not in WITHOUT_HEADERS
    if names_a_wait or case.fault in ("flood wait", "403 with 0 calls left"):
        captured(retry_on(attempts=2, wait=0, jitter=0)(scripted(error)))
        assert failures.decisions[-2].retry_in == 7


REFUSALS = [case for case in CASES if case.fault == "refused" and "kafka" not in case.client]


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


@pytest.mark.parametrize("read", [lambda: pickle.loads(b""), lambda: gzip.decompress(b"\x1f\x8b")])
def test_the_end_of_a_file_is_not_a_dropped_line(read):
    error = raised(read)
    assert (type(error), network.matches(error), network.matches(EOFError())) == (EOFError, 0, 0)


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


def test_our_aws_codes_are_botocores_own():
    throttled = standard.ThrottledRetryableChecker._THROTTLED_ERROR_CODES
    assert {
        *throttled,
        *standard.TransientRetryableChecker._TRANSIENT_ERROR_CODES,
        "IDPCommunicationError",  # which botocore retries for STS alone
    } == _botocore._THROTTLED | _botocore._PASSING


class Refusal(Exception):
    status = 503


@pytest.mark.parametrize(
    "error",
    [starlette.exceptions.HTTPException(503), aiohttp.web.HTTPServiceUnavailable(), Refusal()],
    ids=lambda error: type(error).__name__,
)
def test_the_applications_own_status_is_no_upstreams_answer(error):
    assert (network.matches(error), ANY_STATUS.matches(error)) == (False, False)


def with_attributes(*args, **attributes):
    vars(error := SdkError(*args)).update(attributes)
    return error


@pytest.mark.parametrize(
    ("error", "is_transient"),
    [
        (with_attributes(status_code=503, body=""), True),
        (with_attributes(status=403, body="", headers={"Retry-After": "1"}), True),
        (with_attributes(status=503, body="", headers={"X-Should-Retry": "false"}), False),
        (with_attributes(status=503, body="", retryable=False), False),
        (with_attributes(ConnectionResetError(), retryable=False), False),
        (with_attributes(retryable=True), True),
        (with_attributes(retry_after=60), False),
        (type("RateLimited", (Exception,), {"retry_after": 60})(), True),
        (type("RateLimited", (Exception,), {"retry_after": None})(), False),
        (with_attributes(ConnectionResetError()), True),
        (with_attributes(inner=ConnectionResetError()), True),
        (with_attributes(inner=KeyError()), False),
        (with_attributes(status_code=500, data=None, body=None), False),
        (with_attributes([KeyError(), ConnectionResetError()]), False),
    ],
)
def test_an_sdk_that_we_have_never_seen(error, is_transient):
    assert network.matches(error) is is_transient


@pytest.mark.parametrize("name", ["AuthenticationError", "AccessDenied", "BadCertificateError"])
def test_a_refusal_is_permanent_though_its_base_is_connection_error(name):
    assert not network.matches(type(name, (ConnectionError,), {})())
    assert network.matches(type("AuthServiceUnavailable", (ConnectionError,), {})())


def test_classifying_never_raises_nor_reads_a_stream(upstream):
    class Hostile(Exception):
        def __getattr__(self, name):
            raise KeyError(name)

    assert not network.matches(Hostile())
    with requests.get(f"{upstream.url}/a?script=403", stream=True) as response:
        assert not network.matches(requests.HTTPError(response=response))
        assert not response._content_consumed


def test_a_report_is_tagged_with_the_host_and_the_status(failures, upstream):
    captured(
        retry_on(attempts=1)(
            lambda: requests.get(f"{upstream.url}/a?script=503").raise_for_status()
        )
    )
    assert [tag(failures.events[0], name) for name in ("host", "status")] == ["127.0.0.1", "503"]


def test_a_postgres_lock_is_a_deadlock_through_every_client():
    clients = "psycopg", "psycopg2", "asyncpg", "sqlalchemy", "sqlalchemy asyncpg", "django"
    state = "DO $$ BEGIN RAISE EXCEPTION USING ERRCODE = '{}'; END $$"
    with Wire() as wire, PostgresServer("-c", "lock_timeout=20") as server:
        to = Target(wire, server.port)
        with psycopg.connect(**postgres_options(to)) as holder:
            holder.execute("SELECT pg_advisory_lock(1)")
            for query in ("SELECT pg_advisory_lock(1)", *map(state.format, ("40001", "40P01"))):
                errors = [raised(CLIENTS[name][0], to, query) for name in clients]
                assert {(deadlock.matches(e), network.matches(e)) for e in errors} == {
                    (True, False)
                }


def test_so_is_a_locked_sqlite_file(tmp_path):
    holder, other = (sqlite3.connect(tmp_path / "db", timeout=0) for _ in range(2))
    assert not deadlock.matches(raised(other.execute, "SELECT * FROM absent"))
    other.executescript("CREATE TABLE own (a); INSERT INTO own VALUES (1), (2)")
    with closing(other.execute("SELECT * FROM own")):  # which no other transaction is to blame for
        assert not deadlock.matches(raised(other.execute, "DROP TABLE own"))
    holder.execute("BEGIN EXCLUSIVE")
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/db", connect_args={"timeout": 0})
    for execute in (other.execute, engine.connect().exec_driver_sql):
        assert deadlock.matches(raised(execute, "CREATE TABLE t (a)"))


def raised(function, *args):
    with pytest.raises(Exception) as caught:
        call(function, *args)
    return caught.value
