"""The rows that come of how a driver is set up: several hosts, pools, pipelines, and mistakes."""

import threading
from contextlib import closing, suppress
from functools import partial

import psycopg
import psycopg2.pool
import redis
from clients import Target, postgres_options, redis_client
from driver_faults import MYSQL, mysql_error
from drivers import asyncpg_options
from faults import PERMANENT, TRANSIENT, aws_error, bad_tls, served, with_redis
from loopback import wait_for
from sdk_faults import add, answering
from servers import PostgresServer
from wire import http, listen_out, reply

web_server = served(reply(http(400), listen_out), timeout=2)
add("a web server's port", PERMANENT, {"pika", "pymongo", "grpc", "grpc aio"}, web_server)
for fault in ("untrusted certificate", "missing client certificate"):
    add(fault, PERMANENT, {"pymongo", "pika", "aio_pika"}, partial(bad_tls, fault))
add(
    "429 for a request that can never fit",
    PERMANENT,
    {"openai"},
    answering(429, "Request too large for m on tokens per min", "rate_limit_exceeded"),
)
add(
    "user named like a TLS fault",
    TRANSIENT,
    MYSQL,
    mysql_error(1226, "User 'certificates' has exceeded the 'max_user_connections' resource"),
)
for reason, transient in (("ThrottlingError", TRANSIENT), ("ConditionalCheckFailed", PERMANENT)):
    reasons = [{"Code": code} for code in ("None", "ThrottlingError", reason)]
    cancelled = partial(aws_error, "TransactionCanceledException", CancellationReasons=reasons)
    add(f"transaction cancelled by {reason}", transient, {"botocore"}, cancelled)

# PostgreSQL


def as_role(name, rights="LOGIN", *, after_a_refusal=False, connections=1, **options):
    def make(wire, use):
        to = Target(wire, PostgresServer.shared().port)
        root = wire.enter_context(psycopg.connect(**postgres_options(to), autocommit=True))
        root.execute(f"CREATE ROLE {name} PASSWORD 'secret' {rights}")
        wire.callback(root.execute, f"DROP ROLE {name}")
        for _ in range(connections - 1):
            wire.enter_context(psycopg.connect(**postgres_options(to, user=name)))
        if after_a_refusal:
            to = Target(wire, f"{wire.refusing()},{to.port}", "127.0.0.1,127.0.0.1")
        return use(to, user=name, **options)

    return make


def with_asyncpg(**options):
    async def make(wire, _):
        import asyncpg

        to = Target(wire, PostgresServer.shared().port)
        await asyncpg.connect(**asyncpg_options(to), **options)

    return make


def drain_a_pool(wire, _):
    options = postgres_options(Target(wire, PostgresServer.shared().port))
    pool = psycopg2.pool.SimpleConnectionPool(0, 1, **options)
    with closing(pool.getconn()):
        pool.getconn()


LIBPQ, READ_ONLY = {"psycopg", "psycopg2"}, {"default_transaction_read_only": "on"}
for fault, transient, make in (
    ("one host refuses, one bars the role", PERMANENT, as_role("a", "", after_a_refusal=True)),
    (
        "one refuses, one has no TLS",
        PERMANENT,
        as_role("a", after_a_refusal=True, sslmode="require"),
    ),
    (
        "out of connections, for a role named like a password",
        TRANSIENT,
        as_role("password_resets", "LOGIN CONNECTION LIMIT 1", connections=2),
    ),
    ("no standby", PERMANENT, as_role("a", target_session_attrs="standby")),
    (
        "no host takes writes yet",
        TRANSIENT,
        as_role(
            "a", options="-c default_transaction_read_only=on", target_session_attrs="read-write"
        ),
    ),
):
    add(fault, transient, LIBPQ, make)
add("no standby", PERMANENT, {"asyncpg"}, with_asyncpg(target_session_attrs="standby"))
add("server has no TLS", PERMANENT, {"asyncpg"}, with_asyncpg(ssl="require"))
add(
    "no host takes writes yet",
    TRANSIENT,
    {"asyncpg"},
    with_asyncpg(server_settings=READ_ONLY, target_session_attrs="read-write"),
)
add("pool exhausted", TRANSIENT, {"psycopg2"}, drain_a_pool)

# Redis


def in_redis(work, *options):
    return lambda wire, _: with_redis(*options)(wire, work)


def through_a_sentinel(to):
    options = {"retry": None, "socket_timeout": 5}
    redis.Sentinel([(to.host, to.port)], sentinel_kwargs=options).discover_master("main")


def drop_while_watching(to):
    with redis_client(to).pipeline() as pipeline:
        pipeline.watch("key")
        redis_client(to).client_kill_filter(_type="normal", skipme=True)
        pipeline.get("key")


def beside_a_long_script(to):
    def run():
        with suppress(redis.RedisError):
            redis_client(to).eval("while true do end", 0)

    client = redis_client(to, single_connection_client=True)
    threading.Thread(target=run, daemon=True).start()
    wait_for(lambda: client.get("key"))


def in_a_pipeline(to):
    redis_client(to).pipeline(transaction=False).set("key", 1).execute()


def at_socket(name):
    return lambda wire, _: redis.Redis(unix_socket_path=f"{wire.folder}/{name}", retry=None).ping()


for fault, transient, make in (
    ("sentinel that is a plain server", PERMANENT, in_redis(through_a_sentinel)),
    (
        "sentinel that wants a password",
        PERMANENT,
        in_redis(through_a_sentinel, "--requirepass", "a"),
    ),
    ("sentinel down", TRANSIENT, lambda w, _: through_a_sentinel(Target(w, w.refusing()))),
    (
        "NOREPLICAS in a pipeline",
        TRANSIENT,
        in_redis(in_a_pipeline, "--min-replicas-to-write", "1"),
    ),
    ("dropped while watching", TRANSIENT, in_redis(drop_while_watching)),
    ("busy with a script", TRANSIENT, in_redis(beside_a_long_script, "--lua-time-limit", "10")),
    ("no socket yet", TRANSIENT, at_socket("redis.sock")),
    ("impossible socket", PERMANENT, at_socket("x" * 200)),
):
    add(fault, transient, {"redis"}, make)
