"""The rules that read clients' exceptions, and the words that they answer in."""

import re
from collections.abc import Callable
from functools import lru_cache
from traceback import walk_tb
from types import FrameType
from typing import Any, NamedTuple
lazy from pkgutil import resolve_name

from .._base.text import package_of
from . import advice

_TRANSIENT_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504, *range(520, 525), 529})
_RATE_LIMITED = (
    "ratelimitexceeded",
    "rate_limit_exceeded",
    "rate limit exceeded",
    "secondary rate",
)
_NEVER_ALLOWED = (
    *("insufficient_quota", "insufficient credit", "insufficient balance", "credit balance"),
    *("credits exceeded", "out of credit", "billing_hard_limit", "billing_not_active"),
    "request too large",  # for the whole of a minute's allowance
)


class Classification(NamedTuple):
    """What one exception says about a fault. If it names an `inner` one, that has the say."""

    transient: bool
    inner: BaseException | None = None
    status: int | None = None
    #: The seconds that the upstream asked for.
    retry_after: float = 0
    #: A database gave up on a transaction because of another.
    deadlock: bool = False
    #: The request surely had no effect: it never left, or the upstream turned it away.
    not_sent: bool = False


TRANSIENT = Classification(True)
NOT_SENT = Classification(True, not_sent=True)
PERMANENT = Classification(False)
DEADLOCK = Classification(False, deadlock=True)

ClientRule = Callable[[Any], Classification | None]
_rules: dict[type | str, ClientRule | str] = {}


def register(errors: type[BaseException] | str, rule: ClientRule | str) -> None:
    """Teach `network` an exception class, or every exception of the package with that name.

        register(VendorError, lambda error: response(error.code, error.headers))

    A `rule` that is a dotted name is imported when such an exception is first met. One that
    returns `None` passes the question to the rule for the exception's next base class.
    """
    if not isinstance(errors, (type, str)) or not (callable(rule) or isinstance(rule, str)):
        raise TypeError("register takes an exception class or a package's name, and a function")
    _rules[errors] = rule
    _rules_for.cache_clear()


def rules_for(error: BaseException) -> tuple[ClientRule, ...]:
    """Nearest first. Its class exists, so these import no package that is not loaded already."""
    kind: type = error.__class__
    return _rules_for(kind)


@lru_cache(maxsize=1024)
def _rules_for(kind: type) -> tuple[ClientRule, ...]:
    keys = dict.fromkeys(key for base in kind.__mro__ for key in (base, package_of(base)))
    found = (_rules[key] for key in keys if key in _rules)
    return tuple(resolve_name(rule) if isinstance(rule, str) else rule for rule in found)


def is_from_a_client(error: BaseException) -> bool:
    """Whether any rule knows this error, besides the one for Python's own."""
    return rules_for(error) != rules_for(Exception())


def has_own_rule(error: BaseException) -> bool:
    """Whether there is a rule for the very package that its class is from, other than Python."""
    return (package := package_of(error.__class__)) != "builtins" and package in _rules


def holder(error: BaseException, *held: object, default: bool) -> Classification:
    """An error that is as transient as the one it holds, or as `default` if it holds none."""
    for inner in (*held, *error.args, error.__cause__):
        if isinstance(inner, BaseException):
            return Classification(default, inner)
    return Classification(default)


def response(status: int, headers: Any = None, error: object = None) -> Classification:
    """An upstream's HTTP answer. What `error` says may show it to be other than it seems."""
    items = headers.items() if hasattr(headers, "items") else ()
    named = {str(name).lower(): str(value).strip() for name, value in items}
    is_limit, advised = _is_rate_limit(status, named, error), advice.should_retry(named)
    transient = status in _TRANSIENT_STATUSES or is_limit
    if advised is not None:
        transient = advised
    if status == 429 and not is_limit:  # the credit is spent, whatever it advises
        transient = False
    wait = advice.wait_in_headers(named, status) or 0
    return Classification(transient, None, status, wait, not_sent=is_limit)


def _is_rate_limit(status: int, headers: dict[str, str], error: object) -> bool:
    if status == 403:
        return advice.shows_a_limit(headers) or mentions(_text_of(error), *_RATE_LIMITED)
    return status == 429 and not mentions(_text_of(error), *_NEVER_ALLOWED)


def _text_of(error: object) -> str:
    """Its message, and whatever of the body has been read already."""
    kept = getattr(error, "__dict__", {})
    reply = getattr(kept.get("response"), "__dict__", {})
    bodies: Any = reply.get("_content"), *map(kept.get, ("body", "content", "code"))
    texts = (
        str(b if type(b) is dict else b[:999])[:1000]
        for b in bodies
        if type(b) in (str, bytes, dict)
    )
    return f"{[*texts]} {error}"


def proxy_reply(text: str) -> Classification:
    """A refused tunnel, its status only in the text. `http_status` is not told: the upstream
    never answered, so a proxy's 404 must not discard a job."""
    status = re.search(r"\b\d{3}\b", text)
    return NOT_SENT if status and int(status[0]) in _TRANSIENT_STATUSES else PERMANENT


def mentions(text: object, *phrases: str) -> bool:
    """For the clients that offer nothing but a message."""
    start = str(text)[:4000].lower()
    return any(phrase in start for phrase in phrases)


def raised_in(error: BaseException) -> str:
    """The dotted name of the function, for the clients that raise one class for everything."""
    frames = frames_of(error)
    return function_of(frames[-1]) if frames else ""


def variable(error: BaseException, name: str) -> Any:
    """A local variable of that function, for the clients that leave a fact out of the error."""
    frames = frames_of(error)
    return frames[-1].f_locals.get(name) if frames else None


def frames_of(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in walk_tb(error.__traceback__)]


def function_of(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
