"""Database drivers and brokers' clients, each used in its ordinary way."""

import contextlib
from importlib.util import find_spec

from clients import aws, postgres_options, redis_client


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


def use_django(to, query="SELECT 1", password="secret"):
    from django.conf import settings
    from django.db.utils import ConnectionHandler

    settings.configured or settings.configure()
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": "postgres"}
    database |= {"HOST": to.host, "PORT": to.port, "PASSWORD": password}
    database["OPTIONS"] = {"connect_timeout": max(int(to.timeout), 2), "gssencmode": "disable"}
    with contextlib.closing(ConnectionHandler({"default": database})["default"]) as connection:
        connection.cursor().execute(query)


def use_lost(to):
    import psycopg

    connection = psycopg.connect(**postgres_options(to))
    with contextlib.suppress(psycopg.OperationalError):
        connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")
    connection.execute("SELECT 1")


def write_redis(to):
    redis_client(to).set("key", 1)


def use_pymysql(to):
    import pymysql

    pymysql.connect(host=to.host, port=to.port, connect_timeout=to.timeout, read_timeout=to.timeout)


def use_mysql_connector(to):
    import mysql.connector

    mysql.connector.connect(host=to.host, port=to.port, connection_timeout=1, use_pure=True)


def use_pymongo(to):
    import pymongo

    with pymongo.MongoClient(to.host, to.port, serverSelectionTimeoutMS=700, tls=to.tls) as client:
        client.admin.command("ping")


def use_pika(to):
    import pika

    options = {
        "stack_timeout": to.timeout,
        "ssl_options": to.context and pika.SSLOptions(to.context),
    }
    pika.BlockingConnection(pika.ConnectionParameters(to.host, to.port, **options))


def use_kafka(to):
    import kafka

    options = {"bootstrap_timeout_ms": 500, "max_block_ms": 500}
    known = {k: v for k, v in options.items() if k in kafka.KafkaProducer.DEFAULT_CONFIG}
    kafka.KafkaProducer(bootstrap_servers=f"{to.host}:{to.port}", **known).send("topic", b"").get(1)


def use_confluent_kafka(to):
    import confluent_kafka

    settings = {"bootstrap.servers": f"{to.host}:{to.port}", "log_level": 0}
    confluent_kafka.Producer(settings).list_topics(timeout=0.5)


def use_paramiko(to):
    import paramiko

    with paramiko.SSHClient() as client:
        client.set_missing_host_key_policy(paramiko.MissingHostKeyPolicy())
        options = {"look_for_keys": False, "allow_agent": False, "banner_timeout": to.timeout}
        client.connect(to.host, to.port, "ann", "wrong", timeout=to.timeout, **options)


def ssh_server(connection):
    """It accepts no password."""
    import paramiko

    with paramiko.Transport(connection) as transport:
        transport.add_server_key(paramiko.ECDSAKey.generate())
        transport.start_server(server=paramiko.ServerInterface())
        transport.join(10)


def use_boto3(to):
    from boto3.s3.transfer import S3Transfer

    S3Transfer(aws(to, "s3")).upload_file(to.wire.ca_file, "bucket", "key")


_ALL = {
    "psycopg2": use_psycopg2,
    "asyncpg": use_asyncpg,
    "sqlalchemy asyncpg": use_sqlalchemy_asyncpg,
    "django": use_django,
    "pymysql": use_pymysql,
    "mysql.connector": use_mysql_connector,
    "pymongo": use_pymongo,
    "pika": use_pika,
    "kafka": use_kafka,
    "confluent_kafka": use_confluent_kafka,
    "paramiko": use_paramiko,
    "boto3": use_boto3,
}
DRIVERS = {name: use for name, use in _ALL.items() if find_spec(name.split()[0].split(".")[0])}
