"""Where a fault came from, in words that hold none of the exception's text."""

import re
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from .._base.chains import leaves
from .._base.time_limits import suppress_faults
from .root_cause import links

_URLS: tuple[Callable[[Any], object], ...] = (
    *map(attrgetter, ("request.url", "request_info.url", "response.url", "url", "uri")),
    lambda error: error.kwargs["endpoint_url"],  # botocore
)
_HOSTS: tuple[Callable[[Any], object], ...] = (
    *map(attrgetter, ("conn.host", "pool.host", "meta.node.host", "host")),
    lambda error: error.pgconn.host.decode(),  # psycopg
)


class Origin(NamedTuple):
    #: The name of the root cause's class.
    kind: str
    status: int | None = None
    host: str | None = None

    def __str__(self) -> str:
        return f"{self.status or self.kind}" + (f" from {self.host}" if self.host else "")


def origin_of(error: BaseException) -> Origin:
    origin = Origin(type(error).__name__)
    with suppress_faults():  # an attribute, or a client rule, may raise anything
        for link, answer in links(leaves(error)[0]):
            origin = Origin(link.__class__.__name__, answer.status, origin.host or _host(link))
    return origin


def _host(error: BaseException) -> str | None:
    for read in (*_URLS, *_HOSTS):
        with suppress_faults():
            found = str(read(error) or "")
            host = found if read in _HOSTS else urlsplit(found).hostname
            if host and re.fullmatch(r"[\w.:-]{1,253}", host):
                return host.lower()
    return None
