"""Database drivers and brokers' clients, each used in its ordinary way."""

import asyncio
import contextlib
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from clients import aws, postgres_options, redis_client
from ssh import use_paramiko


def use_psycopg2(to, query="SELECT 1", **options):
    import psycopg2

    with contextlib.closing(psycopg2.connect(**postgres_options(to, **options))) as connection:
        connection.cursor().execute(query)


def asyncpg_options(to, password="secret"):
    address = {"host": to.host, "port": to.port, "timeout": to.timeout}
    return {**address, "user": "postgres", "password": password}


async def use_asyncpg(to, query="SELECT 1", **options):
    import asyncpg

    connection = await asyncpg.connect(**asyncpg_options(to, **options))
    try:
        await connection.fetch(query)
    finally:
        connection.terminate()


async def use_sqlalchemy_asyncpg(to, query="SELECT 1", **options):
    from sqlalchemy import NullPool
    from sqlalchemy.ext.asyncio import create_async_engine

    arguments = {"connect_args": asyncpg_options(to, **options), "poolclass": NullPool}
    async with create_async_engine("postgresql+asyncpg://", **arguments).connect() as connection:
        await connection.exec_driver_sql(query)


def django_connection(**database):
    import django
    from django.conf import settings
    from django.db.utils import ConnectionHandler

    settings.configured or settings.configure(LOGGING_CONFIG=None)
    django.setup()  # it warns of any query before this
    return contextlib.closing(ConnectionHandler({"default": database})["default"])


def use_django(to, query="SELECT 1", password="secret"):
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": "postgres"}
    database |= {"HOST": to.host, "PORT": to.port, "PASSWORD": password}
    database["OPTIONS"] = {"connect_timeout": max(int(to.timeout), 2), "gssencmode": "disable"}
    with django_connection(**database) as connection:
        connection.cursor().execute(query)


def use_lost(to):
    import psycopg

    connection = psycopg.connect(**postgres_options(to))
    with contextlib.suppress(psycopg.OperationalError):
        connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")
    connection.execute("SELECT 1")


def write_redis(to):
    redis_client(to).set("key", 1)


def mysql_options(to, **options):
    usual = {"user": "ann", "password": "secret", "connect_timeout": max(int(to.timeout), 1)}
    return {"host": to.host, "port": to.port, **usual, **options}


def run_each(cursor, steps):
    """A step is a statement, or something that happens between two."""
    for step in steps or ["SELECT 1"]:
        if callable(step):
            step()
        else:
            cursor.execute(step)
            cursor.description and cursor.fetchall()


def mysqldb_options(to, package, **options):
    if to.tls and package == "MySQLdb":
        options |= {"ssl_mode": "VERIFY_CA", "ssl": {"ca": to.wire.ca_file}}
    elif to.tls:
        options |= {"ssl_verify_cert": True, "ssl_ca": to.wire.ca_file}
    return mysql_options(to, read_timeout=max(int(to.timeout), 1), **options)


def use_mysqldb(to, *steps, package="MySQLdb", **options):
    options = mysqldb_options(to, package, **options)
    run_each(import_module(package).connect(**options).cursor(), steps)


def use_mysql_connector(to, *steps, use_pure=True, **options):
    import mysql.connector

    options = mysqldb_options(to, "mysql.connector", **options)
    connection = mysql.connector.connect(use_pure=use_pure, **options)  # a cursor does not keep it
    run_each(connection.cursor(), steps)


async def use_async_mysql(to, *steps, package, database=None, **options):
    opening = import_module(package).connect(
        **mysql_options(to, db=database, ssl=to.context, **options)
    )
    connection = await asyncio.wait_for(opening, to.timeout)  # its own timeout is for TCP alone
    with contextlib.closing(connection):
        cursor = connection.cursor()
        cursor = await cursor if package == "aiomysql" else cursor
        for step in steps or ["SELECT 1"]:
            step() if callable(step) else await cursor.execute(step)


def use_sqlalchemy_mysql(to, *steps, **options):
    import sqlalchemy

    options = mysqldb_options(to, "pymysql", **options)
    engine = sqlalchemy.create_engine(
        "mysql+pymysql://", connect_args=options, poolclass=sqlalchemy.NullPool
    )
    with engine.connect() as connection:
        for step in steps or ["SELECT 1"]:
            step() if callable(step) else connection.exec_driver_sql(step)


def use_django_mysql(to, *steps, **options):
    options = mysqldb_options(to, "MySQLdb", **options)
    with django_connection(ENGINE="django.db.backends.mysql", OPTIONS=options) as connection:
        run_each(connection.cursor(), steps)


def use_pymongo(to, work=lambda client: client.shop.orders.find_one(), **options):
    import pymongo

    options |= {"serverSelectionTimeoutMS": 700, "directConnection": True, "tls": to.tls}
    with pymongo.MongoClient(to.host, to.port, **options) as client:
        work(client)


def use_pika(to, password="secret", virtual_host="plain0", exchange="amq.direct", **options):
    import pika

    options |= {
        "credentials": pika.PlainCredentials("ann", password),
        "stack_timeout": to.timeout,
        "ssl_options": to.context and pika.SSLOptions(to.context),
    }
    parameters = pika.ConnectionParameters(to.host, to.port, virtual_host, **options)
    channel = pika.BlockingConnection(parameters).channel()
    channel.confirm_delivery()
    channel.basic_publish(exchange, "key", b"hello")


async def use_aio_pika(to, password="secret", virtual_host="plain0", exchange="amq.direct"):
    import aio_pika

    url = f"amqp{'s' * to.tls}://ann:{password}@{to.host}:{to.port}/{virtual_host}"
    async with await aio_pika.connect(url, timeout=to.timeout, ssl_context=to.context) as line:
        await (await line.channel()).get_exchange(exchange)


def use_kafka(to, topic="topic", size=1, meanwhile=None):
    import kafka

    waits = dict.fromkeys(("bootstrap_timeout_ms", "max_block_ms"), int(to.timeout * 500))
    known = {k: v for k, v in waits.items() if k in kafka.KafkaProducer.DEFAULT_CONFIG}
    if meanwhile:
        known["api_version"] = 2, 1  # the mock cluster does not answer its newest requests
        known |= {"delivery_timeout_ms": 1500, "request_timeout_ms": 1000}
    producer = kafka.KafkaProducer(bootstrap_servers=f"{to.host}:{to.port}", **known)
    try:
        if meanwhile:
            producer.send(topic, b"").get(10)
            meanwhile()
        producer.send(topic, b"x" * size).get(10)
    finally:
        producer.close(timeout=0)


def use_confluent_kafka(to, topic="topic", size=1, meanwhile=None):
    import confluent_kafka

    settings = {"bootstrap.servers": f"{to.host}:{to.port}", "log_level": 0}
    producer, faults = confluent_kafka.Producer({**settings, "message.timeout.ms": 1000}), []
    producer.list_topics(timeout=to.timeout / 2)
    meanwhile and meanwhile()
    producer.produce(topic, b"x" * size, on_delivery=lambda fault, _: faults.append(fault))
    producer.flush(10)
    if faults[0]:
        raise confluent_kafka.KafkaException(faults[0])


async def use_aiokafka(to, topic="topic", size=1, meanwhile=None):
    import aiokafka

    address = f"{to.host}:{to.port}"
    producer = aiokafka.AIOKafkaProducer(bootstrap_servers=address, request_timeout_ms=1000)
    try:
        await producer.start()
        if meanwhile:
            await producer.send_and_wait(topic, b"")
            meanwhile()
        await producer.send_and_wait(topic, b"x" * size)
    finally:
        await producer.stop()


def use_boto3(to):
    from boto3.s3.transfer import S3Transfer

    S3Transfer(aws(to, "s3")).upload_file(to.wire.ca_file, "bucket", "key")


MYSQL = {
    "pymysql": partial(use_mysqldb, package="pymysql"),
    "MySQLdb": use_mysqldb,
    "mysql.connector": use_mysql_connector,
    "mysql.connector _mysql_connector": partial(use_mysql_connector, use_pure=False),
    "aiomysql": partial(use_async_mysql, package="aiomysql"),
    "asyncmy": partial(use_async_mysql, package="asyncmy"),
    "sqlalchemy pymysql": use_sqlalchemy_mysql,
    "django MySQLdb": use_django_mysql,
}
_ALL = {
    **MYSQL,
    "psycopg2": use_psycopg2,
    "asyncpg": use_asyncpg,
    "sqlalchemy asyncpg": use_sqlalchemy_asyncpg,
    "django": use_django,
    "pymongo": use_pymongo,
    "pika": use_pika,
    "aio_pika": use_aio_pika,
    "kafka": use_kafka,
    "confluent_kafka": use_confluent_kafka,
    "aiokafka": use_aiokafka,
    "paramiko": use_paramiko,
    "boto3": use_boto3,
}
DRIVERS = {
    name: use
    for name, use in _ALL.items()
    if all(find_spec(package.split(".")[0]) for package in name.split())
}
