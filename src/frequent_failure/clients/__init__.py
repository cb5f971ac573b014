"""What `network` knows of each client, and the names to teach it another. See `docs/network.md`."""

from .._classify.clients import (
    PERMANENT,
    TRANSIENT,
    Classification,
    holder,
    is_from_a_client,
    mentions,
    proxy_reply,
    register,
    response,
)

__all__ = [
    "PERMANENT",
    "TRANSIENT",
    "Classification",
    "holder",
    "is_from_a_client",
    "mentions",
    "proxy_reply",
    "register",
    "response",
]

for _package in (
    *("asyncio", "builtins", "http", "smtplib", "socket", "ssl", "urllib"),
    *("aiohttp", "anyio", "httpcore", "httpx", "requests", "urllib3"),
    *("botocore", "grpc", "psycopg", "redis", "sqlalchemy"),
):
    register(_package, f"{__name__}._{_package}:classify")
