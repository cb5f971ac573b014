"""What `network` knows of each client, and the names to teach it another."""

from .._base.text import is_named
from .._classify.clients import (
    DEADLOCK,
    NOT_SENT,
    PERMANENT,
    TRANSIENT,
    Classification,
    holder,
    is_from_a_client,
    mentions,
    proxy_reply,
    raised_in,
    register,
    response,
    variable,
)

__all__ = [
    "DEADLOCK",
    "NOT_SENT",
    "PERMANENT",
    "TRANSIENT",
    "Classification",
    "holder",
    "is_from_a_client",
    "is_named",
    "mentions",
    "proxy_reply",
    "raised_in",
    "register",
    "response",
    "variable",
]

# Each rule, and the packages whose errors it reads.
for _rule, _others in {
    **dict.fromkeys(("asyncio", "builtins", "http", "smtplib", "socket", "ssl", "urllib"), ()),
    **dict.fromkeys(("aiohttp", "anyio", "requests", "urllib3", "grpc", "paramiko"), ()),
    **dict.fromkeys(("pymongo", "redis", "sqlalchemy", "sqlite3", "httplib2"), ()),
    **dict.fromkeys(("curl_cffi", "elastic_transport", "google", "telegram"), ()),
    "botocore": ("boto3",),
    "httpcore": ("httpcore2",),
    "httpx": ("httpx2",),
    "kafka": ("aiokafka", "cimpl", "confluent_kafka"),
    "mysql": ("MySQLdb", "asyncmy", "pymysql"),
    "openai": ("anthropic",),
    "pika": ("aiormq",),
    "psycopg": ("asyncpg", "psycopg2", "psycopg_pool"),
}.items():
    for _package in (_rule, *_others):
        register(_package, f"{__name__}._{_rule}:classify")
