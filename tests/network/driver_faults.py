"""The fault table's rows for databases, brokers and SSH."""

import struct
from functools import partial

import drivers
import ssh
from clients import Target
from faults import (
    PERMANENT,
    POSTGRES,
    SHORT,
    TRANSIENT,
    served,
    shut_down,
    with_postgres,
    with_redis,
)
from sdk_faults import add
from wire import listen_out, reply, reset

OTHER_POSTGRES = {"psycopg2", "asyncpg", "sqlalchemy asyncpg", "django"}
MYSQL, KAFKA = set(drivers.MYSQL), {"kafka", "confluent_kafka", "aiokafka"}
EVERY_DRIVER = OTHER_POSTGRES | MYSQL | KAFKA | {"pymongo", "pika", "aio_pika", "paramiko"}
TERMINATE = "SELECT pg_terminate_backend(pg_backend_pid())"

add("refused", TRANSIENT, EVERY_DRIVER, lambda w, use: use(Target(w, w.refusing(), timeout=1)))
add("reset", TRANSIENT, EVERY_DRIVER, served(reset, timeout=1))
add("reset before its greeting", TRANSIENT, {"paramiko"}, ssh.reset_before_the_greeting)
add("reset after its greeting", TRANSIENT, {"paramiko"}, served(reply(b"", reset), timeout=1))
add("no greeting", TRANSIENT, EVERY_DRIVER, served(listen_out, timeout=SHORT))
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
    (1153, PERMANENT, "Got a packet bigger than 'max_allowed_packet' bytes"),
    (1045, PERMANENT, "Access denied"),
    (1213, PERMANENT, "Deadlock found when trying to get lock"),
    (1205, PERMANENT, "Lock wait timeout exceeded"),
):
    kind = "deadlock: " if code in (1213, 1205) else ""
    add(f"{kind}{code} {message[-28:]}", transient, MYSQL, mysql_error(code, message))


def with_ssh(**options):
    return lambda wire, use: use(Target(wire, wire.serve(ssh.server)), **options)


add("wrong password", PERMANENT, {"paramiko"}, with_ssh(password="wrong"))
add("too many keys", PERMANENT, {"paramiko"}, with_ssh(pkey=ssh.KEY))
add("missing folder", PERMANENT, {"paramiko"}, with_ssh(path="absent/file"))
add("used after closing", PERMANENT, {"paramiko"}, with_ssh(closes=True))
add("unknown host key", PERMANENT, {"paramiko"}, with_ssh(trusting=False))
add("no cipher in common", PERMANENT, {"paramiko"}, with_ssh(disabled_algorithms=ssh.EVERY_CIPHER))
add("no SFTP", PERMANENT, {"paramiko"}, served(partial(ssh.server, sftp=False)))
add("slow login", TRANSIENT, {"paramiko"}, with_ssh(password="slow", auth_timeout=SHORT))
