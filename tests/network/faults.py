"""A table of real faults, each made on loopback and met with a real client."""

import asyncio
import errno
import inspect
import json
import socket
import ssl
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from subprocess import SubprocessError
from typing import Any, NamedTuple
from unittest import mock

import grpc
import psycopg
import sqlalchemy
from clients import CLIENTS, Target, aws, postgres_options, redis_client
from loopback import wait_for
from servers import PostgresServer, RedisServer
from wire import Wire, http, listen_out, reply, reset

TRANSIENT, PERMANENT = True, False
SHORT = 0.3
BROKEN_SET_UP = (AssertionError, AttributeError, ImportError, NameError, TypeError, SubprocessError)

ALL = set(CLIENTS)
GRPC, REDIS = {"grpc", "grpc aio"}, {"redis", "redis async"}
POSTGRES, CURL = {"psycopg", "sqlalchemy"}, {"curl_cffi"}
HTTP = ALL - GRPC - REDIS - POSTGRES - {"socket", "asyncio", "smtplib"}
WHOLE_HTTP = HTTP - {"http.client"}  # these take a URL, and raise for a status
CERTIFICATES = ("untrusted certificate", "expired certificate", "wrong-host certificate")


class Case(NamedTuple):
    client: str
    fault: str
    transient: bool
    make: Any

    def error(self):
        return self.meet()[0]

    def meet(self):
        """The client's error, and how many requests reached a scripted server."""
        with Wire() as wire:
            try:
                result = self.make(wire, CLIENTS[self.client][0])
                if inspect.iscoroutine(result):
                    asyncio.run(result)
            except Exception as error:
                assert not isinstance(error, BROKEN_SET_UP), repr(error)
                return error, wire.requests()
        raise AssertionError(f"{self.client} met no {self.fault}")


CASES = []


def add(fault, transient, clients, make):
    CASES.extend(Case(client, fault, transient, make) for client in sorted(clients))


def served(behave, **options):
    return lambda wire, use: use(Target(wire, wire.serve(behave), **options))


# Any connection


def patched(name, replacement, host):
    def make(wire, use):
        port = wire.refusing()
        wire.enter_context(mock.patch(name, replacement))
        return use(Target(wire, port, host))

    return make


def raising(error):
    def replacement(*args, **kwargs):
        raise error

    return replacement


def two_addresses(host, port, *args, **kwargs):
    kind = socket.AF_INET, socket.SOCK_STREAM, 6, ""
    return [(*kind, (address, int(port))) for address in ("127.0.0.1", "127.0.0.2")]


no_name = raising(socket.gaierror(socket.EAI_NONAME, "Name or service not known"))
no_route = raising(OSError(errno.ENETUNREACH, "Network is unreachable"))
add("refused", TRANSIENT, ALL, lambda wire, use: use(Target(wire, wire.refusing())))
add("reset", TRANSIENT, ALL - {"smtplib"}, served(reply(b"", reset)))
add("reset", TRANSIENT, {"smtplib"}, served(reset))
add("closed with no reply", TRANSIENT, ALL - {"socket", "smtplib"}, served(reply(b"")))
add("closed with no reply", TRANSIENT, {"smtplib"}, served(lambda connection: None))
add("read timeout", TRANSIENT, ALL, served(listen_out, timeout=SHORT))
add(
    "connect timeout",
    TRANSIENT,
    ALL,
    lambda wire, use: use(Target(wire, wire.backlogged(), timeout=SHORT)),
)
# gRPC, libcurl and libpq open their sockets in C, out of a patch's reach.
add(
    "DNS failure", TRANSIENT, ALL - GRPC - CURL, patched("socket.getaddrinfo", no_name, "localhost")
)
add(
    "refused at two addresses",
    TRANSIENT,
    ALL - GRPC - CURL,
    patched("socket.getaddrinfo", two_addresses, "localhost"),
)
add(
    "unreachable",
    TRANSIENT,
    ALL - GRPC - CURL - POSTGRES,
    patched("socket.socket.connect", no_route, "127.0.0.1"),
)

# TLS


def bad_tls(fault, wire, use):
    return use(Target(wire, wire.serve_tls(fault), tls=True))


for fault in (*CERTIFICATES, "missing client certificate"):
    add(fault, PERMANENT, ALL - POSTGRES, partial(bad_tls, fault))
add("EOF in the handshake", TRANSIENT, ALL - POSTGRES, served(reply(b""), tls=True))
add(
    "TLS to a plain port", PERMANENT, ALL - POSTGRES, served(reply(http(400), listen_out), tls=True)
)

# HTTP


def through_proxy(behave):
    def make(wire, use):
        port = wire.serve(behave) if behave else wire.refusing()
        return use(Target(wire, wire.refusing(), tls=True, proxy=f"http://127.0.0.1:{port}"))

    return make


def missing_file():
    yield b"start"
    with open("/no/such/file", "rb") as file:
        yield file.read()


short = http(body=b"{", **{"Content-Length": 100})
chunked = http(body=b"", Transfer_Encoding="chunked", **{"Content-Length": None})
add("cut-off body", TRANSIENT, HTTP, served(reply(short)))
add("cut-off chunk", TRANSIENT, HTTP, served(reply(chunked + b"20\r\n{")))
add("cut off between chunks", TRANSIENT, HTTP, served(reply(chunked + b"1\r\n{\r\n")))
add("reset in the body", TRANSIENT, HTTP, served(reply(short, reset)))
add("timeout in the body", TRANSIENT, HTTP, served(reply(short, listen_out), timeout=SHORT))
add("reply that is not HTTP", PERMANENT, HTTP, served(reply(b"SSH-2.0-x\r\n\r\n", listen_out)))
add("bad JSON", PERMANENT, HTTP - {"botocore"}, served(reply(http(body=b"<html>"))))
add(
    "bad gzip",
    PERMANENT,
    WHOLE_HTTP - {"urllib", "botocore"},
    served(reply(http(body=b"not gzip at all", Content_Encoding="gzip"), listen_out)),
)
add("redirect loop", PERMANENT, WHOLE_HTTP - {"botocore"}, served(reply(http(302, Location="/"))))
add("bad header", PERMANENT, HTTP - CURL - {"botocore"}, served(reply(http()), header="a\r\nb"))
add("bad scheme", PERMANENT, WHOLE_HTTP, served(reply(http()), spelled="htp://127.0.0.1:1/"))
add("bad URL", PERMANENT, WHOLE_HTTP - CURL, served(reply(http()), spelled="http:///path"))
add("bad URL", PERMANENT, CURL, served(reply(http()), spelled="http://127.0.0.1:port/"))
add(
    "missing file in an upload",
    PERMANENT,
    HTTP - CURL - {"botocore", "urllib3", "requests with Retry"},  # their retry would send no body
    lambda wire, use: use(Target(wire, wire.serve(listen_out), upload=missing_file())),
)
add("proxy down", TRANSIENT, HTTP, through_proxy(None))
add("proxy 503", TRANSIENT, HTTP, through_proxy(reply(http(503))))
add("proxy 407", PERMANENT, HTTP, through_proxy(reply(http(407))))
for status in (408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529):
    add(f"HTTP {status}", TRANSIENT, WHOLE_HTTP, served(reply(http(status, Retry_After=7))))
for status in (400, 401, 403, 404, 409, 410, 422, 501, 505):
    add(f"HTTP {status}", PERMANENT, WHOLE_HTTP, served(reply(http(status))))

# AWS


def aws_error(code, wire, use, **details):
    body = json.dumps({"__type": code, **details}).encode()
    to = Target(wire, wire.serve(reply(http(400, body), listen_out)))
    item = {"Delete": {"TableName": "orders", "Key": {"id": {"N": "1"}}}}
    aws(to, "dynamodb").transact_write_items(TransactItems=[item])


for code in ("ThrottlingException", "ProvisionedThroughputExceededException", "RequestTimeout"):
    add(code, TRANSIENT, {"botocore"}, partial(aws_error, code))
for code in ("ValidationException", "AccessDeniedException", "ResourceNotFoundException"):
    add(code, PERMANENT, {"botocore"}, partial(aws_error, code))


def sts_error(code, wire, use):
    body = f"<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>".encode()
    sts = aws(Target(wire, wire.serve(reply(http(400, body), listen_out))), "sts")
    sts.assume_role_with_web_identity(
        RoleArn="a" * 20, RoleSessionName="aa", WebIdentityToken="a" * 4
    )


add("IDPCommunicationError", TRANSIENT, {"botocore"}, partial(sts_error, "IDPCommunicationError"))
add("IDPRejectedClaim", PERMANENT, {"botocore"}, partial(sts_error, "IDPRejectedClaim"))

# gRPC


def grpc_answer(answer, wire, use):
    server = grpc.server(ThreadPoolExecutor(1))
    methods = {"Call": grpc.unary_unary_rpc_method_handler(lambda _, context: answer(context))}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    wire.callback(server.stop, None)
    return use(Target(wire, port))


for code in set(grpc.StatusCode) - {grpc.StatusCode.OK}:
    transient = code.name in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED")
    add(code.name, transient, GRPC, partial(grpc_answer, lambda c, code=code: c.abort(code, "no")))
add(
    "metadata too large",
    PERMANENT,
    GRPC,
    partial(grpc_answer, lambda c: c.set_trailing_metadata([("a", "b" * 99_999)]) or b""),
)
add("message too large", PERMANENT, GRPC, partial(grpc_answer, lambda context: bytes(5 << 20)))

# SMTP


def smtp(step, code):
    def behave(connection):
        lines = connection.makefile("rb")
        for name, usual in (("greeting", 220), ("EHLO", 250), ("MAIL", 250), ("RCPT", 250)):
            if name == step:
                break
            connection.sendall(f"{usual} ok\r\n".encode())
            lines.readline()
        while code:
            connection.sendall(f"{code} no\r\n".encode())
            if not lines.readline():
                return

    return served(behave)


for step in ("greeting", "MAIL", "RCPT", "DATA"):
    for code in (421, 450, 550, 554):
        add(f"{code} at {step}", code < 500, {"smtplib"}, smtp(step, code))
add("disconnect at RCPT", TRANSIENT, {"smtplib"}, smtp("RCPT", None))

# Redis


def with_redis(*options, prepare=None, **client_options):
    def make(wire, use):
        to = Target(wire, wire.enter_context(RedisServer(*options)).port)
        if prepare:
            prepare(wire.enter_context(redis_client(to, single_connection_client=True)))
        return use(to, **client_options)

    return make


def redis_loading(wire, use):
    first = wire.enter_context(RedisServer())
    first.client().mset(dict.fromkeys(range(2000), "x" * 100))
    first.client().save()
    slowly = "--key-load-delay", "20000", "--loading-process-events-interval-bytes", "1024"
    return use(Target(wire, wire.enter_context(RedisServer(*slowly, folder=first.folder)).port))


add("wrong password", PERMANENT, REDIS, with_redis("--requirepass", "right", password="wrong"))
add("no password", PERMANENT, REDIS, with_redis("--requirepass", "right"))
add("missing database", PERMANENT, REDIS, with_redis(db=99))
add("wrong type", PERMANENT, REDIS, with_redis(prepare=lambda client: client.lpush("key", 1)))
add("loading", TRANSIENT, REDIS, redis_loading)
add(
    "out of connections",
    TRANSIENT,
    REDIS,
    with_redis(prepare=lambda client: client.config_set("maxclients", 1)),
)

# PostgreSQL


def with_postgres(*options, prepare=None, **client_options):
    def make(wire, use):
        if prepare:
            server = wire.enter_context(PostgresServer(*options))
        else:
            server = PostgresServer.shared(*options)
        to = Target(wire, server.port)
        if prepare:
            held = psycopg.connect(**postgres_options(to), autocommit=True)
            wire.callback(held.close)
            prepare(server, held)
        return use(to, **client_options)

    return make


def shut_down(server, held):
    server.process.terminate()  # it waits for `held` to leave, and lets nobody in
    pid_file = f"{server.folder}/data/postmaster.pid"
    wait_for(lambda: "stopping" in Path(pid_file).read_text())


def postgres_starting(connection):
    """A real server passes through this too quickly to meet, so these are its bytes."""
    if struct.unpack("!II", connection.recv(1024)[:8])[1] == 80877103:  # asks for TLS
        connection.sendall(b"N")
        connection.recv(1024)
    fields = b"SFATAL\0C57P03\0Mthe database system is starting up\0\0"
    connection.sendall(b"E" + struct.pack("!I", len(fields) + 4) + fields)


def postgres_tls(fault, wire, use):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    wire.certificate(fault).configure_cert(context)

    def behave(connection):
        reply(b"S")(connection)
        if fault is None:
            connection.recv(65536)
        else:
            listen_out(context.wrap_socket(connection, server_side=True))

    return use(Target(wire, wire.serve(behave), tls=True))


def with_sqlite(query, connections):
    def make(wire, use):
        options = {"pool_size": 1, "max_overflow": 0, "pool_timeout": 0.01}
        engine = sqlalchemy.create_engine(f"sqlite:///{wire.folder}/db", **options)
        for _ in range(connections):
            wire.enter_context(engine.connect()).execute(sqlalchemy.text(query))

    return make


add("wrong password", PERMANENT, POSTGRES, with_postgres(password="wrong"))
add("missing database", PERMANENT, POSTGRES, with_postgres(dbname="nothing"))
add("missing table", PERMANENT, POSTGRES, with_postgres(query="SELECT * FROM absent"))
add("wrong type", PERMANENT, POSTGRES, with_postgres(query="SELECT 1 + true"))
add("starting", TRANSIENT, POSTGRES, served(postgres_starting))
add("shutting down", TRANSIENT, POSTGRES, with_postgres(prepare=shut_down))
add(
    "terminated",
    TRANSIENT,
    POSTGRES,
    with_postgres(query="SELECT pg_terminate_backend(pg_backend_pid())"),
)
add(
    "statement timeout",
    TRANSIENT,
    POSTGRES,
    with_postgres(query="SET statement_timeout = 20; SELECT pg_sleep(5)"),
)
add(
    "out of connections",
    TRANSIENT,
    POSTGRES,
    with_postgres("-N1", "--superuser_reserved_connections=0", prepare=lambda *_: None),
)
for fault in CERTIFICATES:
    add(fault, PERMANENT, POSTGRES, partial(postgres_tls, fault))
add("EOF in the handshake", TRANSIENT, POSTGRES, partial(postgres_tls, None))
add("TLS to a plain port", PERMANENT, POSTGRES, with_postgres(sslmode="require"))
add("missing SQLite table", PERMANENT, {"sqlalchemy"}, with_sqlite("SELECT * FROM absent", 1))
add("pool exhausted", TRANSIENT, {"sqlalchemy"}, with_sqlite("SELECT 1", 2))

CASES.sort(key=lambda case: case[:2])
