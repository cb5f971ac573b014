"""Whether a failed request surely had no effect.

A rule may say so, or the traceback may show that the client was still connecting. Neither counts if
the client had made an earlier request, as in its own retries or a redirect: an upstream that
crashes in the middle of a write refuses the next connection.
"""

from collections.abc import Callable
from types import SimpleNamespace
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


def _was_redirected(history: Any) -> bool:
    """A challenge for a login is no answer to the request."""
    return any(getattr(each, "status_code", None) != 401 for each in history)


type _Sign = Callable[[Any], object]

_REDIRECTED: list[_Sign] = [
    lambda v: _was_redirected(v.history),
    lambda v: _was_redirected(v.self.history),
]
#: For each package, what shows an earlier request, among the variables of one of its frames.
_EARLIER: dict[str, list[_Sign]] = {
    "aiohttp": [
        *_REDIRECTED,
        lambda v: v.method in ("PUT", "DELETE") and not v.retry_persistent_connection,
    ],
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
    "grpc": [
        lambda v: is_named(v.self, "_Rendezvous", "StreamRequestMixin", "StreamResponseMixin"),
        lambda v: v.request_iterator is not None,
        # A server may pass on a refusal from a call of its own. 2 is READY.
        lambda v: (
            v.state.code.name == "UNAVAILABLE"
            and v.self._channel.check_connectivity_state(False) == 2
        ),
    ],
    "httpx": _REDIRECTED,
    "httpx2": _REDIRECTED,
    "httplib2": [lambda v: v.i > 1 or v.seen_bad_status_line, lambda v: v.location],
    "pymongo": [lambda v: v.self._retrying, lambda v: v.command_name == "commitTransaction"],
    "redis": [lambda v: v.failures, lambda v: v.watches],
    "requests": [
        lambda v: v.hist,
        *_REDIRECTED,
        lambda v: _may_have_arrived(v.self.raw.retries.history),
    ],
    "slack_sdk": [lambda v: v.retry_state.current_attempt],
    "stripe": [lambda v: v.num_retries],
    "tenacity": [lambda v: v.retry_state.attempt_number > 1],
    "urllib": [lambda v: v.newurl],
    "urllib3": [lambda v: _may_have_arrived(v.retries.history)],
    "xmlrpc": [lambda v: v.i],
}
#: OpenAI's, Anthropic's and many more SDKs come from one generator.
_IN_ANY_PACKAGE: list[_Sign] = [lambda v: v.retries_taken]


def was_not_sent(error: BaseException) -> bool:
    return root(error).transient and _was_not_sent(error)


def _was_not_sent(error: BaseException) -> bool:
    answers = list(links(error))
    *outer, last = (link for link, _ in answers)
    is_group = isinstance(last, BaseExceptionGroup)
    # On past the root cause, since a timeout holds what it interrupted.
    inner = [last] if is_group else chain(last, lambda each: holder(each, default=False).inner)
    for each in (*outer, *inner):
        if _any_of(_REDIRECTED, SimpleNamespace(self=vars(each).get("response"))):
            return False
        for frame in frames_of(each):  # from the job inward
            package, *_, name = function_of(frame).split(".")
            if _any_of(_EARLIER.get(package, _IN_ANY_PACKAGE), SimpleNamespace(**frame.f_locals)):
                return False
            if package in _TRANSPORTS and name.lstrip("_").lower() in _CONNECTING:
                return True
    if is_group:
        return all(map(_was_not_sent, leaves(last)))
    return any(answer.not_sent for _, answer in answers)


def _any_of(signs: list[_Sign], variables: SimpleNamespace) -> bool:
    for read in signs:
        with suppress_faults():  # most frames have no such variable
            if read(variables):
                return True
    return False
