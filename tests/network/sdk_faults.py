"""The fault table's rows for vendors' SDKs, databases and brokers."""

import json
import struct
from functools import partial

import drivers
from clients import CLIENTS, Target
from drivers import DRIVERS
from faults import (
    CASES,
    PERMANENT,
    POSTGRES,
    SHORT,
    TRANSIENT,
    Case,
    bad_tls,
    no_name,
    patched,
    served,
    shut_down,
    with_postgres,
    with_redis,
)
from sdks import SDKS
from wire import http, listen_out, reply, reset

CLIENTS.update({name: (use, (), ()) for name, use in {**SDKS, **DRIVERS}.items()})


def add(fault, transient, clients, make):
    CASES.extend(Case(c, fault, transient, make) for c in sorted(clients) if c in CLIENTS)


def answering(status, message="no", code="error", **headers):
    error = {"message": message, "code": code, "type": "error", "errors": [{"reason": code}]}
    body = json.dumps({"ok": False, "message": message, "error": error}).encode()
    return served(reply(http(status, body, Content_Type="application/json", **headers), listen_out))


add("refused", TRANSIENT, SDKS, lambda wire, use: use(Target(wire, wire.refusing())))
add("reset", TRANSIENT, SDKS, served(reply(b"", reset)))
add("read timeout", TRANSIENT, SDKS, served(listen_out, timeout=SHORT))
add("DNS failure", TRANSIENT, SDKS, patched("socket.getaddrinfo", no_name, "localhost"))
add("untrusted certificate", PERMANENT, SDKS, lambda *a: bad_tls("untrusted certificate", *a))
for status in (429, 500, 503):
    add(f"HTTP {status}", TRANSIENT, SDKS, answering(status, Retry_After=7))
for status in (400, 401, 403, 404):
    add(
        f"HTTP {status}",
        PERMANENT,
        set(SDKS) - ({"google.cloud"} if status == 401 else set()),
        answering(status),
    )
add(
    "403 for a rate limit",
    TRANSIENT,
    SDKS,
    answering(403, "API rate limit exceeded", "rateLimitExceeded"),
)
add(
    "429 for spent credit",
    PERMANENT,
    SDKS,
    answering(429, "Your credit balance is too low", "insufficient_quota"),
)


# In the middle of a stream


def streaming(data, cut=False):
    headers = {"Content-Type": "text/event-stream", "Content-Length": len(data) + cut}
    return lambda wire, use: use(Target(wire, wire.serve(reply(http(200, data, **headers)))), True)


def stream_error(kind):
    body = json.dumps({"type": "error", "error": {"type": kind, "message": "no"}})
    return streaming(f"event: error\ndata: {body}\n\n".encode())


LLMS = {"openai", "anthropic"}
add("overloaded in a stream", TRANSIENT, {"anthropic"}, stream_error("overloaded_error"))
add("server error in a stream", TRANSIENT, {"openai"}, stream_error("server_error"))
add("bad request in a stream", PERMANENT, LLMS, stream_error("invalid_request_error"))
add("cut-off stream", TRANSIENT, LLMS, streaming(b": hello\n\n", cut=True))

# boto3's transfers


def s3_error(status, code):
    body = f"<Error><Code>{code}</Code><Message>no</Message></Error>".encode()
    return served(reply(http(status, body), listen_out))


add("503 SlowDown", TRANSIENT, {"boto3"}, s3_error(503, "SlowDown"))
add("403 AccessDenied", PERMANENT, {"boto3"}, s3_error(403, "AccessDenied"))

# Databases and brokers

OTHER_POSTGRES = {"psycopg2", "asyncpg", "sqlalchemy asyncpg", "django"}
MYSQL, KAFKA = {"pymysql", "mysql.connector"}, {"kafka", "confluent_kafka"}
EVERY_DRIVER = OTHER_POSTGRES | MYSQL | KAFKA | {"pymongo", "pika", "paramiko"}
TERMINATE = "SELECT pg_terminate_backend(pg_backend_pid())"

add("refused", TRANSIENT, EVERY_DRIVER, lambda w, use: use(Target(w, w.refusing(), timeout=1)))
add("reset", TRANSIENT, EVERY_DRIVER - {"paramiko"}, served(reset, timeout=1))
# An earlier reset races its greeting, and may be a bare `EOFError`, which `network` misses.
add("reset after its greeting", TRANSIENT, {"paramiko"}, served(reply(b"", reset), timeout=1))
add("no greeting", TRANSIENT, EVERY_DRIVER, served(listen_out, timeout=SHORT))
add(
    "untrusted certificate",
    PERMANENT,
    {"pymongo", "pika"},
    partial(bad_tls, "untrusted certificate"),
)
add("wrong password", PERMANENT, OTHER_POSTGRES, with_postgres(password="wrong"))
add("missing table", PERMANENT, OTHER_POSTGRES, with_postgres(query="SELECT * FROM absent"))
add("shutting down", TRANSIENT, OTHER_POSTGRES, with_postgres(prepare=shut_down))
add("terminated", TRANSIENT, OTHER_POSTGRES, with_postgres(query=TERMINATE))
add(
    "read-only after a failover",
    TRANSIENT,
    POSTGRES | OTHER_POSTGRES,
    with_postgres("-c", "default_transaction_read_only=on", query="CREATE TABLE t (a int)"),
)
add(
    "connection is closed",
    TRANSIENT,
    {"psycopg"},
    lambda w, _: with_postgres()(w, drivers.use_lost),
)
for fault, options in {
    "read-only after a failover": ("--replicaof", "127.0.0.1", "{port}"),
    "NOREPLICAS": ("--min-replicas-to-write", "1"),
}.items():
    add(
        fault,
        TRANSIENT,
        {"redis"},
        lambda w, _, o=options: with_redis(*(x.format(port=w.refusing()) for x in o))(
            w, drivers.write_redis
        ),
    )


def mysql_error(code, message):
    """The bytes with which a server turns a client away."""
    packet = b"\xff" + struct.pack("<H", code) + f"#HY000{message}".encode()
    return served(
        lambda line: (line.sendall(struct.pack("<I", len(packet)) + packet), listen_out(line))
    )


for code, transient, message in (
    (1040, TRANSIENT, "Too many connections"),
    (1053, TRANSIENT, "Server shutdown in progress"),
    (1290, TRANSIENT, "The MySQL server is running with the --read-only option"),
    (1290, PERMANENT, "The MySQL server is running with the --secure-file-priv option"),
    (1045, PERMANENT, "Access denied"),
    (1213, PERMANENT, "Deadlock found when trying to get lock"),
    (1205, PERMANENT, "Lock wait timeout exceeded"),
):
    add(f"{code} {message[-28:]}", transient, MYSQL, mysql_error(code, message))
add("wrong password", PERMANENT, {"paramiko"}, served(drivers.ssh_server))

CASES.sort(key=lambda case: case[:2])
