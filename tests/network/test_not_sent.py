"""`not_sent` against servers that count what they act on. See `sending.py` for the fault table."""

import asyncio
import random
import smtplib
import socket
import threading
import xmlrpc.client
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import aiohttp
import botocore.config
import curl_cffi
import grpc
import httpx
import psycopg
import pytest
import redis
import requests
import tenacity
import urllib3
from clients import AWS, CLIENTS, Target, grpc_channel, postgres_options, redis_client
from faults import HTTP, SHORT, WHOLE_HTTP
from helpers import call, captured, scripted
from sdks import SDKS
from servers import PostgresServer, RedisServer
from table import CASES  # noqa: F401  (it adds the drivers to CLIENTS)
from wire import Relay, Wire, http, listen_out, reply, reset

from frequent_failure import clients, network, not_sent, retry_on


@pytest.fixture
def wire():
    with Wire() as opened:
        yield opened


def raised(function, *args):
    with pytest.raises(Exception) as caught:
        call(function, *args)
    return caught.value


def check_every_drop(wire, port, use, count, places=12, **options):
    """Drop the line at seeded places. If the fault matches, the server must not have acted."""
    call(use, Target(wire, wire.serve(whole := Relay(port)), **options))
    seen = set()
    # Several near the end, since a TLS handshake is a few bytes longer or shorter each time.
    late = (max(whole.most - back, 0) for back in (1, 8, 32))
    limits = {0, *late, *random.Random(0).sample(range(whole.most), places)}
    for limit in sorted(limits):
        before, relay = count(), Relay(port, limit, reset if limit % 2 else None)
        try:
            call(use, Target(wire, wire.serve(relay), **options))
        except Exception as error:
            seen.add((not_sent.matches(error), count() > before))
    assert (True, True) not in seen
    assert {(True, False), (False, True)} <= seen


@pytest.mark.parametrize("client", sorted(HTTP - {"urllib3", "requests with Retry"}))
def test_no_match_has_reached_an_https_server_wherever_the_line_drops(wire, client):
    port = wire.serve_tls(None)
    check_every_drop(wire, port, CLIENTS[client][0], wire.requests, tls=True)


@pytest.mark.xdist_group("drops")
@pytest.mark.parametrize("client", ["psycopg", "psycopg2", "asyncpg", "sqlalchemy", "django"])
def test_nor_postgresql(wire, client):
    port = PostgresServer.shared().port
    root = psycopg.connect(**postgres_options(Target(wire, port)), autocommit=True)
    wire.enter_context(root).execute("CREATE SEQUENCE IF NOT EXISTS calls")
    use = partial(CLIENTS[client][0], query="SELECT nextval('calls')")
    check_every_drop(wire, port, use, lambda: root.execute("SELECT * FROM calls").fetchone())


@pytest.mark.xdist_group("drops")
def test_nor_redis(wire):
    server = RedisServer.shared()
    count = partial(server.client().incrby, "calls", 0)
    check_every_drop(wire, server.port, lambda to: redis_client(to).incr("calls"), count)


def crashing(wire, until=b""):
    """A server that reads one request, and is gone. It first answers all before `until` with OK."""
    listener = wire.enter_context(socket.create_server(("127.0.0.1", 0)))
    port = listener.getsockname()[1]

    def serve():
        with listener.accept()[0] as connection:
            listener.shutdown(socket.SHUT_RDWR)  # it keeps the port, and refuses
            while until not in connection.recv(65536):
                connection.sendall(b"+OK\r\n")

    threading.Thread(target=serve, daemon=True).start()
    return port


def by_default(name):
    """Each SDK as it comes, with its own retries on."""

    def use(to):
        sdk = pytest.importorskip(name)
        if name == "stripe":
            return sdk.StripeClient("k", base_addresses={"api": to.url[:-1]}).v1.customers.create()
        if name == "openai":
            return sdk.OpenAI(api_key="k", base_url=to.url).responses.create(model="m", input="")
        if name == "anthropic":
            client = sdk.Anthropic(api_key="k", base_url=to.url)
            return client.messages.create(model="m", max_tokens=1, messages=[])
        if name == "slack_sdk":
            return sdk.WebClient("k", base_url=to.url).chat_postMessage(channel="a", text="b")
        if name == "elasticsearch":
            return sdk.Elasticsearch(to.url).index(index="a", document={})
        if name == "gitlab":
            return sdk.Gitlab(to.url, retry_transient_errors=True).http_post("/a", max_retries=1)
        return sdk.Session(retry=1).post(to.url)

    return use


def with_botocore(to):
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    config = botocore.config.Config(retries={"total_max_attempts": 2})
    sqs = AWS.create_client("sqs", "us-east-1", endpoint_url=to.url, config=config, **keys)
    sqs.send_message(QueueUrl=to.url, MessageBody="hello")


def with_azure(to):
    blob = pytest.importorskip("azure.storage.blob")
    retry = blob.LinearRetry(backoff=0, retry_total=1, random_jitter_range=0)
    blob.BlobClient(f"{to.url}account", "box", "blob", retry_policy=retry).append_block(b"a")


def with_urllib3(to):
    urllib3.request("POST", to.url, retries=urllib3.Retry(2, allowed_methods=None))


def with_tenacity(to):
    tenacity.Retrying(stop=tenacity.stop_after_attempt(2))(requests.post, to.url)


RETRYING = {
    **{name: by_default(name) for name in ("stripe", "openai", "anthropic", "curl_cffi")},
    **{name: by_default(name) for name in ("slack_sdk", "elasticsearch", "gitlab") if name in SDKS},
    **{name: SDKS[name] for name in ("googleapiclient",) if name in SDKS},
    **{name: with_azure for name in ("azure",) if name in SDKS},
    "botocore": with_botocore,
    "requests with Retry": CLIENTS["requests with Retry"][0],
    "tenacity": with_tenacity,
    "urllib3": with_urllib3,
}


@pytest.mark.parametrize("client", RETRYING)
def test_a_refusal_of_the_clients_own_retry_does_not_match(wire, client):
    error = raised(RETRYING[client], Target(wire, crashing(wire)))
    assert (network.matches(error), not_sent.matches(error)) == (True, False), repr(error)


def test_nor_of_redis_pys(wire):
    options = {"protocol": 2, "driver_info": None, "retry": redis.retry.Retry(NO_WAIT, 1)}
    error = raised(redis.Redis("127.0.0.1", crashing(wire, b"INCR"), **options).incr, "calls")
    assert "refused" in str(error)
    assert (network.matches(error), not_sent.matches(error)) == (True, False)
    assert not_sent.matches(raised(redis.Redis("127.0.0.1", wire.refusing(), **options).incr, "a"))


NO_WAIT = redis.backoff.NoBackoff()


@pytest.mark.parametrize("client", ["openai", "anthropic", "botocore", "requests with Retry"])
def test_nor_a_429_after_its_own_retry_of_a_500(wire, client):
    answers = iter([http(500)])
    port = wire.serve(lambda line: reply(next(answers, http(429)), listen_out)(line))
    error = raised(RETRYING[client], Target(wire, port))
    assert (wire.requests() > 1, network.matches(error), not_sent.matches(error)) == (1, 1, 0)


@pytest.mark.parametrize("client", sorted(WHOLE_HTTP - {"botocore"}))
@pytest.mark.parametrize("then", ["refused", "429"])
def test_nor_a_fault_after_a_redirect(wire, client, then):
    port = wire.refusing() if then == "refused" else wire.serve(reply(http(429)))
    first = wire.serve(reply(http(303, Location=f"http://127.0.0.1:{port}/")))
    error = raised(CLIENTS[client][0], Target(wire, first))
    assert (network.matches(error), not_sent.matches(error)) == (True, False)


@pytest.mark.parametrize("client", sorted(HTTP - {"urllib3", "requests with Retry"}))
def test_a_handshake_that_times_out_matches(wire, client):
    to = Target(wire, wire.serve(listen_out), tls=True, timeout=SHORT)
    assert not_sent.matches(raised(CLIENTS[client][0], to))


def test_so_does_a_pool_timeout(wire):
    url = Target(wire, wire.serve(reply(http(body=b"{", **{"Content-Length": 9}), listen_out))).url

    def with_httpx():
        with httpx.Client(limits=httpx.Limits(max_connections=1)) as c, c.stream("GET", url):
            c.post(url, timeout=0.05)

    def with_a_pool():
        pool = urllib3.connection_from_url(url, maxsize=1, block=True)
        with pool.request("GET", "/", preload_content=False):
            pool.request("POST", "/", pool_timeout=0.05)

    async def with_aiohttp():
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1))
        async with session, session.get(url), asyncio.timeout(0.05):
            await session.post(url)

    for use in (with_httpx, with_a_pool, with_aiohttp):
        assert not_sent.matches(raised(use))
    assert wire.requests() == 3


def test_a_function_of_the_applications_named_connect_proves_nothing(wire):
    def connect():
        requests.post(Target(wire, wire.serve(reply(b""))).url)

    assert not not_sent.matches(raised(connect))


@pytest.mark.parametrize(
    ("verdict", "runs"), [(clients.NOT_SENT, 3), (clients.response(429), 3), (clients.TRANSIENT, 1)]
)
def test_an_outsiders_rule_can_say_it(failures, verdict, runs):
    clients.register(kind := type("VendorError", (Exception,), {}), lambda error: verdict)
    captured(retry_on(not_sent, attempts=3)(job := scripted(kind)))
    assert len(job.runs) == runs


def keeping_alive(wire):
    """It answers one request, reads a second on the same connection, and is gone."""
    listener = wire.enter_context(socket.create_server(("127.0.0.1", 0)))

    def serve():
        with listener.accept()[0] as connection:
            reply(http(Connection=None))(connection)
            connection.recv(65536)
            listener.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=serve, daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}/"


def twice_with_curl(url):
    with curl_cffi.Session() as session:
        session.get(url), session.post(url)


async def twice_with_aiohttp(url):
    async with aiohttp.ClientSession() as session:
        await (await session.get(url)).read()
        await session.put(url)


@pytest.mark.parametrize("use", [twice_with_curl, twice_with_aiohttp])
def test_a_refusal_of_a_resend_that_nobody_asked_for_does_not_match(wire, use):
    error = raised(use, keeping_alive(wire))
    assert (network.matches(error), not_sent.matches(error)) == (True, False)


def test_nor_of_xmlrpcs(wire):
    error = raised(xmlrpc.client.ServerProxy(Target(wire, crashing(wire)).url).charge)
    assert (type(error), not_sent.matches(error)) == (ConnectionRefusedError, False)


def test_nor_of_a_redis_transaction_that_starts_again(wire):
    port = crashing(wire, b"EXEC")
    client = redis.Redis("127.0.0.1", port, protocol=2, driver_info=None, retry=None)
    error = raised(client.transaction, lambda pipe: (pipe.multi(), pipe.incr("a")), "a")
    assert ("refused" in str(error), not_sent.matches(error)) == (True, False)


def test_nor_a_421_once_the_mail_is_accepted(wire):
    def behave(line):
        for answer in ("220", "250", "250", "250", "354", "250", "421"):
            line.sendall(f"{answer} text\r\n".encode())
            line.recv(65536)

    def send():
        with smtplib.SMTP("127.0.0.1", wire.serve(behave), "localhost") as client:
            client.sendmail("a@example.invalid", ["b@example.invalid"], "hello")

    error = raised(send)
    assert (error.smtp_code, not_sent.matches(error)) == (421, False)


def test_nor_what_a_grpc_server_says_after_it_has_acted(wire):
    def relay(request, context):
        error = raised(CLIENTS["grpc"][0], Target(wire, wire.refusing()))
        context.abort(error.code(), error.details())

    def stream(request, context):
        yield b""
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "no")

    server = grpc.server(ThreadPoolExecutor(1))
    methods = {
        "Relay": grpc.unary_unary_rpc_method_handler(relay),
        "Stream": grpc.unary_stream_rpc_method_handler(stream),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test", methods)])
    to = Target(wire, server.add_insecure_port("127.0.0.1:0"))
    server.start()
    wire.callback(server.stop, None)
    with grpc_channel(to, grpc) as channel:
        calls = (
            channel.unary_unary("/test/Relay"),
            lambda b: [*channel.unary_stream("/test/Stream")(b)],
        )
        errors = [raised(each, b"") for each in calls]
        assert [(network.matches(e), not_sent.matches(e)) for e in errors] == [(True, False)] * 2


class RetryAfter(Exception):
    retry_after = 5


def test_an_error_of_the_applications_counts_as_all_that_it_holds(wire):
    refusal = raised(requests.post, Target(wire, wire.refusing()).url)
    hang_up = raised(requests.post, Target(wire, wire.serve(reply(b""))).url)
    verdicts = {
        refusal: (True, True),
        hang_up: (True, False),
        KeyError(): (False, False),
        ExceptionGroup("", [refusal, refusal]): (True, True),
        ExceptionGroup("", [refusal, hang_up]): (True, False),
    }
    for cause, expected in verdicts.items():
        (error := RetryAfter()).__cause__ = cause
        assert (network.matches(error), not_sent.matches(error)) == expected, repr(cause)


@pytest.mark.parametrize("client", [requests, httpx])
@pytest.mark.parametrize(("first", "matches"), [(303, False), (429, True)])
def test_so_does_the_response_that_it_holds(wire, client, first, matches):
    second = Target(wire, wire.serve(reply(http(429)))).url
    url = Target(wire, wire.serve(reply(http(first, Location=second)))).url
    options = {"follow_redirects": True} if client is httpx else {}
    (error := RetryAfter()).response = client.post(url, **options)
    assert (network.matches(error), not_sent.matches(error)) == (True, matches)
