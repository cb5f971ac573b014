"""Each client used in its ordinary way, and the errors that people usually list for it."""

import asyncio
import http.client
import json
import smtplib
import socket
import urllib.error
import urllib.request
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import botocore.config
import botocore.exceptions
import botocore.session
import curl_cffi
import grpc
import httpx
import httpx2
import psycopg
import redis
import redis.asyncio
import requests
import sqlalchemy
import urllib3

AWS = botocore.session.get_session()


@dataclass
class Target:
    wire: Any
    port: int
    host: str = "127.0.0.1"
    tls: bool = False
    proxy: str | None = None
    timeout: float = 10
    spelled: str | None = None
    header: str = "fine"
    upload: Any = None

    @property
    def url(self):
        return self.spelled or f"http{'s' * self.tls}://{self.host}:{self.port}/"

    @property
    def headers(self):
        return {"X-Test": self.header}

    @property
    def context(self):
        return self.wire.trust() if self.tls else None


def use_socket(to):
    connection = socket.create_connection((to.host, to.port), to.timeout)
    if to.tls:
        connection = to.context.wrap_socket(connection, server_hostname=to.host)
    with connection:
        connection.sendall(b"hello")
        connection.recv(1)


async def use_streams(to):
    opening = asyncio.open_connection(to.host, to.port, ssl=to.context)
    reader, writer = await asyncio.wait_for(opening, to.timeout)
    try:
        writer.write(b"hello")
        await asyncio.wait_for(reader.readexactly(1), to.timeout)
    finally:
        writer.transport.abort()


def use_http_client(to):
    address = urlsplit(to.proxy).netloc if to.proxy else f"{to.host}:{to.port}"
    if to.tls:
        connection = http.client.HTTPSConnection(address, timeout=to.timeout, context=to.context)
    else:
        connection = http.client.HTTPConnection(address, timeout=to.timeout)
    if to.proxy:
        connection.set_tunnel(to.host, to.port)
    connection.request("GET", "/", to.upload, to.headers)
    json.load(connection.getresponse())


def use_urllib(to):
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({"https": to.proxy} if to.proxy else {}),
        urllib.request.HTTPSHandler(context=to.context),
    )
    json.load(
        opener.open(urllib.request.Request(to.url, to.upload, to.headers), timeout=to.timeout)
    )


def use_requests(to, stream=False, retries=0):
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retries))
        response = session.get(
            to.url,
            data=to.upload,
            headers=to.headers,
            timeout=to.timeout,
            verify=to.wire.ca_file,
            proxies={"https": to.proxy} if to.proxy else None,
            stream=stream,
        )
        response.raise_for_status()
        json.loads(b"".join(response.iter_content(64))) if stream else response.json()


def one_retry():
    return urllib3.Retry(1, status_forcelist=range(400, 600), respect_retry_after_header=False)


def use_urllib3(to):
    options = {"ca_certs": to.wire.ca_file, "timeout": to.timeout, "retries": one_retry()}
    pool = urllib3.ProxyManager(to.proxy, **options) if to.proxy else urllib3.PoolManager(**options)
    pool.request("GET", to.url, body=to.upload, headers=to.headers).json()


def httpx_options(to):
    verify = to.context or False
    return {"verify": verify, "proxy": to.proxy, "timeout": to.timeout, "follow_redirects": True}


def use_httpx(to, httpx=httpx):
    with httpx.Client(**httpx_options(to)) as client:
        client.request(
            "GET", to.url, headers=to.headers, content=to.upload
        ).raise_for_status().json()


async def as_async(chunks):
    for chunk in chunks:
        yield chunk


async def use_httpx_async(to):
    async with httpx.AsyncClient(**httpx_options(to)) as client:
        body = to.upload and as_async(to.upload)
        response = await client.request("GET", to.url, headers=to.headers, content=body)
        response.raise_for_status().json()


async def use_aiohttp(to):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(to.timeout)) as session:
        response = await session.get(
            to.url,
            data=to.upload and as_async(to.upload),
            headers=to.headers,
            ssl=to.context or True,
            proxy=to.proxy,
            raise_for_status=True,
        )
        await response.json(content_type=None)


def use_curl_cffi(to):
    options = {"timeout": to.timeout, "verify": to.wire.ca_file, "proxy": to.proxy}
    response = curl_cffi.get(to.url, headers=to.headers, **options)
    response.raise_for_status()
    response.json()


def aws(to, service):
    config = botocore.config.Config(
        connect_timeout=to.timeout,
        read_timeout=to.timeout,
        retries={"total_max_attempts": 1},
        proxies={"https": to.proxy} if to.proxy else {},
        s3={"addressing_style": "path"},
    )
    return AWS.create_client(
        service,
        "us-east-1",
        endpoint_url=to.url,
        verify=to.wire.ca_file,
        aws_access_key_id="dummy",
        aws_secret_access_key="dummy",
        config=config,
    )


def use_botocore(to):
    aws(to, "s3").get_object(Bucket="bucket", Key="key")["Body"].read()


def grpc_channel(to, module):
    address, options = f"{to.host}:{to.port}", [("grpc.enable_http_proxy", 0)]
    if not to.tls:
        return module.insecure_channel(address, options)
    credentials = grpc.ssl_channel_credentials(to.wire.authority.cert_pem.bytes())
    return module.secure_channel(address, credentials, options)


def use_grpc(to):
    with grpc_channel(to, grpc) as channel:
        channel.unary_unary("/test/Call")(b"", timeout=to.timeout)


async def use_grpc_aio(to):
    async with grpc_channel(to, grpc.aio) as channel:
        await channel.unary_unary("/test/Call")(b"", timeout=to.timeout)


def use_smtplib(to):
    options = {"local_hostname": "localhost", "timeout": to.timeout}
    if to.tls:
        client = smtplib.SMTP_SSL(to.host, to.port, context=to.context, **options)
    else:
        client = smtplib.SMTP(to.host, to.port, **options)
    client.sendmail("a@example.invalid", ["b@example.invalid"], "hello")


def redis_client(to, module=redis, **options):
    if to.tls:
        options.update(ssl=True, ssl_ca_certs=to.wire.ca_file, ssl_check_hostname=True)
    timeouts = {"socket_timeout": to.timeout, "socket_connect_timeout": to.timeout}
    return module.Redis(host=to.host, port=to.port, retry=None, **timeouts, **options)


def use_redis(to, **options):
    redis_client(to, **options).get("key")


async def use_redis_async(to, **options):
    async with redis_client(to, redis.asyncio, **options) as client:
        await client.get("key")


def postgres_options(to, **options):
    usual = {
        "user": "postgres",
        "password": "secret",
        "dbname": "postgres",
        "gssencmode": "disable",
    }
    tls = {"sslmode": "verify-full", "sslrootcert": to.wire.ca_file} if to.tls else {}
    timeout = max(int(to.timeout), 2)  # the least that libpq takes
    return {"host": to.host, "port": to.port, "connect_timeout": timeout, **usual, **tls, **options}


def use_psycopg(to, query="SELECT 1", **options):
    with psycopg.connect(**postgres_options(to, **options)) as connection:
        connection.execute(query)


def use_sqlalchemy(to, query="SELECT 1", **options):
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://",
        connect_args=postgres_options(to, **options),
        poolclass=sqlalchemy.NullPool,
    )
    with engine.connect() as connection:
        connection.execute(sqlalchemy.text(query))


_BUILTIN = (ConnectionError, TimeoutError)
_REQUESTS = (requests.ConnectionError, requests.Timeout)
_CURL = (curl_cffi.exceptions.ConnectionError, curl_cffi.exceptions.Timeout)
_REDIS = (redis.ConnectionError, redis.TimeoutError)
_AWS = (botocore.exceptions.ConnectionError, botocore.exceptions.ReadTimeoutError)

# name -> (its use, the narrow list, the broad list)
CLIENTS = {
    "socket": (use_socket, _BUILTIN, OSError),
    "asyncio": (use_streams, (*_BUILTIN, asyncio.TimeoutError), OSError),
    "http.client": (use_http_client, _BUILTIN, (OSError, http.client.HTTPException)),
    "urllib": (use_urllib, (urllib.error.URLError, TimeoutError), OSError),
    "smtplib": (use_smtplib, (smtplib.SMTPServerDisconnected, *_BUILTIN), OSError),
    "requests": (use_requests, _REQUESTS, requests.RequestException),
    "requests streamed": (lambda to: use_requests(to, True), _REQUESTS, requests.RequestException),
    "requests with Retry": (
        lambda to: use_requests(to, retries=one_retry()),
        _REQUESTS,
        requests.RequestException,
    ),
    "urllib3": (use_urllib3, urllib3.exceptions.MaxRetryError, urllib3.exceptions.HTTPError),
    "httpx": (use_httpx, httpx.TransportError, httpx.HTTPError),
    "httpx2": (partial(use_httpx, httpx=httpx2), httpx2.TransportError, httpx2.HTTPError),
    "httpx async": (use_httpx_async, httpx.TransportError, httpx.HTTPError),
    "aiohttp": (
        use_aiohttp,
        (aiohttp.ClientConnectionError, asyncio.TimeoutError),
        (aiohttp.ClientError, asyncio.TimeoutError),
    ),
    "curl_cffi": (use_curl_cffi, _CURL, curl_cffi.exceptions.RequestException),
    "botocore": (
        use_botocore,
        _AWS,
        (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError),
    ),
    "grpc": (use_grpc, grpc.RpcError, grpc.RpcError),
    "grpc aio": (use_grpc_aio, grpc.RpcError, grpc.RpcError),
    "redis": (use_redis, _REDIS, redis.RedisError),
    "redis async": (use_redis_async, _REDIS, redis.RedisError),
    "psycopg": (use_psycopg, psycopg.OperationalError, psycopg.Error),
    "sqlalchemy": (use_sqlalchemy, sqlalchemy.exc.OperationalError, sqlalchemy.exc.DBAPIError),
}
