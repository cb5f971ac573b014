"""Whether a failed request surely had no effect.

A rule may say so, or the traceback may show that the client was still connecting. Neither counts if
the client had made an earlier request, as in its own retries or a redirect: an upstream that
crashes in the middle of a write refuses the next connection.
"""

from collections.abc import Callable, Iterator
from types import FrameType, SimpleNamespace
from typing import Any

from .._base.chains import chain, leaves
from .._base.text import is_named
from .._base.time_limits import suppress_faults
from .clients import frames_of, function_of, holder
from .root_cause import links, root

#: In these packages, the functions with these names run before any request is written.
_TRANSPORTS = {
    *("asyncio", "http", "smtplib", "socket", "ssl", "aiohttp", "httpcore", "httpcore2", "urllib3"),
    *("aiomysql", "asyncmy", "MySQLdb", "mysql", "pymysql", "asyncpg", "psycopg", "psycopg2"),
    *("psycopg_pool", "pymongo", "redis", "sqlalchemy"),
    *("aio_pika", "aiokafka", "kafka", "paramiko", "pika"),
}
_CONNECTING = {
    *("connect", "create_connection", "do_handshake", "bootstrap", "select_server"),
    *("getconn", "get_connection", "discover_master"),
}


def _may_have_arrived(tries: Any) -> bool:
    """urllib3 alone remembers how each try ended."""
    return any(not (t.status == 429 or is_named(t.error, "ConnectTimeoutError")) for t in tries)


#: For each package, what shows an earlier request, among the variables of one of its frames.
_EARLIER: dict[str, list[Callable[[Any], object]]] = {
    **{
        name: [lambda v: v.history, lambda v: v.self.history]
        for name in ("aiohttp", "httpx", "httpx2")
    },
    "azure": [lambda v: v.retry_settings["history"][1:]],
    "botocore": [
        lambda v: v.attempts > 1,
        lambda v: v.parsed_response["ResponseMetadata"]["RetryAttempts"],
    ],
    "curl_cffi": [
        lambda v: v.attempt,
        lambda v: v.rsp.redirect_count,
        lambda v: v.self.redirect_count,
    ],
    "elastic_transport": [lambda v: v.attempt],
    "gitlab": [lambda v: v.retry.cur_retries],
    "google": [lambda v: v.error_list[1:]],
    "googleapiclient": [lambda v: v.retry_num],
    "httplib2": [lambda v: v.i > 1 or v.seen_bad_status_line, lambda v: v.location],
    "pymongo": [lambda v: v.self._retrying],
    "redis": [lambda v: v.failures],
    "requests": [
        lambda v: v.hist,
        lambda v: v.self.history,
        lambda v: _may_have_arrived(v.self.raw.retries.history),
    ],
    "slack_sdk": [lambda v: v.retry_state.current_attempt],
    "stripe": [lambda v: v.num_retries],
    "tenacity": [lambda v: v.retry_state.attempt_number > 1],
    "urllib": [lambda v: v.newurl],
    "urllib3": [lambda v: _may_have_arrived(v.retries.history)],
}
#: OpenAI's, Anthropic's and many more SDKs come from one generator.
_IN_ANY_PACKAGE: list[Callable[[Any], object]] = [lambda v: v.retries_taken]


def was_not_sent(error: BaseException) -> bool:
    return root(error).transient and all(map(_was_not_sent, leaves(error)))


def _was_not_sent(error: BaseException) -> bool:
    answers = list(links(error))
    for frame in _frames([link for link, _ in answers]):
        package, *_, name = function_of(frame).split(".")
        if _shows_an_earlier_request(package, frame):
            return False
        if package in _TRANSPORTS and name.lstrip("_").lower() in _CONNECTING:
            return True
    return any(answer.not_sent for _, answer in answers)


def _frames(errors: list[BaseException]) -> Iterator[FrameType]:
    """From the job inward, and on past the root cause: a timeout holds what it interrupted."""
    *outer, last = errors
    for error in (*outer, *chain(last, lambda each: holder(each, default=False).inner)):
        yield from frames_of(error)


def _shows_an_earlier_request(package: str, frame: FrameType) -> bool:
    variables = SimpleNamespace(**frame.f_locals)
    for read in _EARLIER.get(package, _IN_ANY_PACKAGE):
        with suppress_faults():  # most frames have no such variable
            if read(variables):
                return True
    return False
