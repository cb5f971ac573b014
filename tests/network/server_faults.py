"""The rows that need a server which is slow to install or start. `make score` has them."""

import os
import select
import socket
import threading
import time
from contextlib import closing, suppress

import pymongo
import pymysql
from bson import ObjectId
from clients import Target
from driver_faults import KAFKA
from drivers import MYSQL, mysql_options
from faults import PERMANENT, TRANSIENT
from loopback import wait_for
from sdk_faults import add as add_row
from servers import KafkaServer, MongoServer, MysqlServer, RabbitServer

EVERY_SERVER = "EVERY_SERVER" in os.environ


def add(*row):
    if EVERY_SERVER:
        add_row(*row)


# MySQL


def as_root(wire):
    connection = wire.enter_context(closing(MysqlServer.shared().connect()))
    return connection.cursor()


def with_mysql(*steps, root=(), undo=None, tls=False, **options):
    def make(wire, use):
        cursor = as_root(wire)
        for statement in root:
            cursor.execute(statement)
        if undo:
            wire.callback(cursor.execute, undo)
        return use(Target(wire, MysqlServer.shared().port, tls=tls), *steps, **options)

    return make


def with_setting(name, *steps):
    return with_mysql(*steps, root=[f"SET GLOBAL {name} = ON"], undo=f"SET GLOBAL {name} = OFF")


def lock(row, how=""):
    return f"SELECT * FROM shop.orders WHERE id = {row} FOR UPDATE {how}"


def in_a_deadlock(wire, use):
    """Root has written more, so the client is the one that loses."""
    root = as_root(wire)
    for statement in ("BEGIN", "INSERT INTO shop.orders VALUES (3), (4), (5)", lock(1)):
        root.execute(statement)
    other = threading.Thread(target=root.execute, args=[lock(2)])
    wire.callback(other.join)
    return use(Target(wire, MysqlServer.shared().port), "BEGIN", lock(2), other.start, lock(1))


def at_the_users_limit(wire, use):
    port = MysqlServer.shared().port
    wire.enter_context(pymysql.connect(host="127.0.0.1", port=port, user="one", password="secret"))
    return use(Target(wire, port), user="one")


def killed(wire, use):
    root = as_root(wire)

    def kill():
        root.execute("SELECT max(id) FROM information_schema.processlist WHERE user = 'ann'")
        root.execute(f"KILL {root.fetchone()[0]}")

    return use(Target(wire, MysqlServer.shared().port), "SELECT 1", kill, "SELECT 1")


WRITE, HOLD = "INSERT INTO shop.orders VALUES (1)", ["BEGIN", lock(1)]
for fault, make in {
    "wrong password": with_mysql(password="wrong"),
    "untrusted certificate": with_mysql(tls=True),
    "missing database": with_mysql(database="absent"),
    "missing table": with_mysql("SELECT * FROM shop.absent"),
    "bad syntax": with_mysql("SELEKT"),
    "duplicate key": with_mysql(WRITE),
    "no privilege": with_mysql("DROP TABLE mysql.user"),
    "file that it may not write": with_mysql("SELECT 1 INTO OUTFILE '/absent/file'"),
    "write in a read-only transaction": with_mysql("START TRANSACTION READ ONLY", WRITE),
    "deadlock": in_a_deadlock,
    "deadlock: NOWAIT": with_mysql(lock(1, "NOWAIT"), root=HOLD),
    "deadlock: lock timeout": with_mysql("SET innodb_lock_wait_timeout = 1", lock(1), root=HOLD),
}.items():
    add(fault, PERMANENT, MYSQL, make)
for fault, make in {
    "read-only after a failover": with_setting("read_only", WRITE),
    "offline for maintenance": with_setting("offline_mode"),
    "out of the user's connections": at_the_users_limit,
    "killed": killed,
    "idle for too long": with_mysql("SET wait_timeout = 1", lambda: time.sleep(1.5), "SELECT 1"),
    "statement timeout": with_mysql(
        "SET max_execution_time = 20", "SELECT * FROM shop.orders WHERE SLEEP(1)"
    ),
}.items():
    add(fault, TRANSIENT, MYSQL, make)


def query_while_streaming(wire, _):
    import sqlalchemy

    options = mysql_options(Target(wire, MysqlServer.shared().port))
    engine = sqlalchemy.create_engine("mysql+mysqldb://", connect_args=options)
    with engine.connect().execution_options(stream_results=True) as connection:
        for _ in connection.exec_driver_sql("SELECT * FROM shop.orders"):
            connection.exec_driver_sql("SELECT 1")


def use_after_closing(wire, _):
    import MySQLdb

    with MySQLdb.connect(**mysql_options(Target(wire, MysqlServer.shared().port))) as connection:
        cursor = connection.cursor()
    cursor.execute("SELECT 1")


def drain_a_pool(wire, _):
    from mysql.connector.pooling import MySQLConnectionPool

    pool = MySQLConnectionPool(1, "a", **mysql_options(Target(wire, MysqlServer.shared().port)))
    with pool.get_connection():
        pool.get_connection()


add("query while streaming", PERMANENT, {"sqlalchemy pymysql"}, query_while_streaming)
add("used after closing", PERMANENT, {"MySQLdb"}, use_after_closing)
add("pool exhausted", TRANSIENT, {"mysql.connector"}, drain_a_pool)

# MongoDB


def with_mongo(work, **options):
    return lambda wire, use: use(Target(wire, MongoServer.shared().port), work, **options)


def write(client, **options):
    client.shop.orders.update_one({"_id": 1}, {"$inc": {"count": 1}}, **options)


def step_down(client):
    client.admin.command("replSetStepDown", 1, force=True, secondaryCatchUpPeriodSecs=0)
    try:
        write(client)
    finally:
        wait_for(lambda: client.admin.command("hello")["isWritablePrimary"])


def conflict(client):
    with client.start_session() as first, client.start_session() as second:
        for session in (first, second):
            session.start_transaction()
            write(client, session=session)


def failing_with(code, *labels):
    """The server's own switch, for what one node cannot be brought to."""

    def work(client):
        data = {"failCommands": ["find"], "errorCode": code, "errorLabels": labels}
        client.admin.command("configureFailPoint", "failCommand", mode={"times": 1}, data=data)
        client.shop.orders.find_one()

    return with_mongo(work, retryReads=False)


def batch_that(*ids, **failure):
    def work(client):
        data = {"failCommands": ["insert", "bulkWrite"], **failure}
        client.admin.command("configureFailPoint", "failCommand", mode={"times": 1}, data=data)
        if ids:
            client.shop.orders.insert_many([{"_id": id or ObjectId()} for id in ids], ordered=False)
        client.bulk_write([pymongo.InsertOne({}, namespace="shop.orders")])

    return with_mongo(work, retryWrites=False)


def slowly(client):
    client.shop.orders.find_one({"$where": "sleep(1000)"}, max_time_ms=20)


def with_two_copies(client):
    client.shop.orders.with_options(write_concern=pymongo.WriteConcern(2)).insert_one({})


def crash_in_a_commit(wire, use):
    """The commit is stored, but its answer is lost, and the server is gone."""
    port, is_gone = MongoServer.shared().port, []

    def relay(client):
        with socket.create_connection(("127.0.0.1", port)) as server:
            while not is_gone:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(65536)
                (client if source is server else server).sendall(data)
                if not data or (
                    b"commitTransaction" in data and not is_gone.append(server.recv(1))
                ):
                    return

    return use(Target(wire, wire.serve(relay)), keep_committing, retryWrites=False)


def keep_committing(client):
    with client.start_session() as session:
        session.start_transaction()
        write(client, session=session)
        with suppress(pymongo.errors.PyMongoError):
            session.commit_transaction()
        session.commit_transaction()  # as `with_transaction` does, for two minutes


STEPPED_DOWN = {"code": 189, "errmsg": "stepped down"}
SLOW_COPIES = {"code": 64, "errmsg": "timed out", "errInfo": {"wtimeout": True}}
for fault, transient, make in (
    ("wrong replica set", PERMANENT, with_mongo(write, replicaSet="typo")),
    (
        "duplicate key and slow copies",
        PERMANENT,
        batch_that(1, None, writeConcernError=SLOW_COPIES),
    ),
    ("gone in a commit", TRANSIENT, crash_in_a_commit),
    ("slow copies", TRANSIENT, batch_that(None, writeConcernError=SLOW_COPIES)),
    ("failover in a batch", TRANSIENT, batch_that(None, writeConcernError=STEPPED_DOWN)),
    ("dropped in a batch", TRANSIENT, batch_that(closeConnection=True)),
    ("out of time between nodes", TRANSIENT, failing_with(262)),
    ("wrong password", PERMANENT, with_mongo(write, username="ann", password="wrong")),
    ("duplicate key", PERMANENT, with_mongo(lambda c: c.shop.orders.insert_one({"_id": 1}))),
    ("bad batch", PERMANENT, with_mongo(lambda c: c.shop.orders.insert_many([{"_id": 1}]))),
    ("bad operator", PERMANENT, with_mongo(lambda c: c.shop.orders.find_one({"$absent": 1}))),
    ("more copies than nodes", PERMANENT, with_mongo(with_two_copies)),
    ("deadlock: write conflict", PERMANENT, with_mongo(conflict)),
    ("deadlock: lock timeout", PERMANENT, failing_with(24)),
    ("read-only after a failover", TRANSIENT, with_mongo(step_down, retryWrites=False)),
    ("statement timeout", TRANSIENT, with_mongo(slowly)),
    ("shutting down", TRANSIENT, failing_with(91)),
    ("overloaded", TRANSIENT, failing_with(462, "SystemOverloadedError", "RetryableError")),
    ("shard unreachable", TRANSIENT, failing_with(6)),
    ("shard with no primary", TRANSIENT, failing_with(133)),
):
    add(fault, transient, {"pymongo"}, make)

# RabbitMQ and Kafka


def with_rabbitmq(**options):
    return lambda wire, use: use(Target(wire, RabbitServer.shared().port), **options)


def with_kafka(stops=False, **options):
    def make(wire, use):
        server = wire.enter_context(KafkaServer())
        return use(
            Target(wire, server.port), meanwhile=server.stop if stops else lambda: None, **options
        )

    return make


AMQP = {"pika", "aio_pika"}
add("wrong password", PERMANENT, AMQP, with_rabbitmq(password="wrong"))
add(
    "wrong password, told by a hang-up",
    PERMANENT,
    {"pika"},
    with_rabbitmq(password="wrong", client_properties={"capabilities": {}}),
)
add("missing virtual host", PERMANENT, AMQP, with_rabbitmq(virtual_host="absent"))
add("missing exchange", PERMANENT, AMQP, with_rabbitmq(exchange="absent"))
add("message over the size limit", PERMANENT, KAFKA, with_kafka(size=2_000_000))
add("broker stopped", TRANSIENT, KAFKA, with_kafka(stops=True, topic="authorizations"))
