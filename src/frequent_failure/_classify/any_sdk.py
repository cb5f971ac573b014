"""Reads the error of an SDK that no rule knows: an HTTP answer, its own advice, or a cause."""

from typing import Any

from .._base.text import package_of
from . import advice
from .clients import NOT_SENT, TRANSIENT, Classification, mentions, response

# Their errors have a status too, but it is the one that this application means to answer with.
_FRAMEWORKS = frozenset(
    {"aiohttp", "bottle", "django", "falcon", "fastapi", "flask", "litestar", "ninja", "pyramid"}
    | {"quart", "rest_framework", "sanic", "starlette", "webob", "werkzeug"}
)
# aiohttp's client shares its package with a server, whose errors hold no response.
_ONLY_SERVERS = _FRAMEWORKS - {"aiohttp"}
_STATUS = ("status_code", "http_status", "response_code", "status")
_REPLIES = ("response", "resp", "meta")
# An error that has one of these beside its status has been to a server and back.
_TRACES = frozenset({"body", "http_body", "response_body", "uri", "url"})
# A wait alone proves nothing, since a base class may give one to every error.
_RATE_LIMITS = ("ratelimit", "retryafter", "throttl", "flood", "toomanyrequests")


def classify(error: BaseException) -> Classification:
    held = _held(error)
    if _FRAMEWORKS.isdisjoint(map(package_of, type(error).__mro__)):
        kept = {name.lstrip("_").rpartition("__")[2]: v for name, v in vars(error).items()}
        replies = [reply for name in _REPLIES if _is_a_clients(reply := kept.get(name))]
        has_trace = any(kept.get(name) is not None for name in _TRACES) or bool(kept.get("headers"))
        for reply in (*replies, *[error] * has_trace):
            if status := _status(reply):
                return response(status, _headers(reply) or _headers(error), error)
        is_named_so = mentions(type(error).__name__, *_RATE_LIMITS)
        if held is None and is_named_so and advice.wait_in_attribute(error):
            return NOT_SENT
    is_retryable = held is None and getattr(error, "retryable", None) is True
    return TRANSIENT if is_retryable else Classification(False, held)


def _is_a_clients(reply: object) -> bool:
    return reply is not None and _ONLY_SERVERS.isdisjoint(map(package_of, type(reply).__mro__))


def _status(reply: object) -> int | None:
    found = (getattr(reply, name, None) for name in _STATUS)
    return next((int(each) for each in found if isinstance(each, int) and 400 <= each < 600), None)


def _headers(reply: object) -> Any:
    return reply if isinstance(reply, dict) else getattr(reply, "headers", None)


def _held(error: BaseException) -> BaseException | None:
    """Never `__context__`: an error raised while handling a fault is not that fault."""
    if error.__cause__ is not None:
        return error.__cause__
    # `from None` says that what is in the arguments is only there to be read.
    for value in (*vars(error).values(), *error.args * (not error.__suppress_context__)):
        if isinstance(value, (tuple, list)) and 0 < len(value) <= 20:
            # One for each try, but not a batch's different errors.
            is_one = all(isinstance(each, BaseException) for each in value)
            value = (
                value[-1] if is_one and len({(type(e), str(e)[:40]) for e in value}) == 1 else None
            )
        if isinstance(value, BaseException):
            return value
    return None
