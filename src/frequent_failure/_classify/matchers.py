"""What may be listed in `on` and `unless`, and whether an error is one of them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
lazy from pkgutil import resolve_name

from .root_cause import root
from .runners import is_control_flow, is_listable
from .sending import was_not_sent


@dataclass(frozen=True, slots=True, repr=False)
class Matcher:
    """A kind of error that no class can name."""

    name: str
    matches: Callable[[BaseException], bool]

    def __repr__(self) -> str:
        return self.name


type Errors = type[Exception] | str | Matcher | Iterable[Errors]

#: Faults that can pass by themselves: a refused connection or a 503, not a bad certificate.
network = Matcher("network", lambda error: root(error).transient)
#: The part of `network` where the request surely had no effect: a refusal or a 429, not a timeout.
not_sent = Matcher("not_sent", was_not_sent)
#: Deadlocks, serialisation failures and lock timeouts, in PostgreSQL, MySQL and SQLite.
deadlock = Matcher("deadlock", lambda error: root(error).deadlock)


def http_status(*codes: int) -> Matcher:
    """Match an HTTP client's error for a response with one of these status codes."""
    if not codes or not all(isinstance(code, int) and 100 <= code <= 599 for code in codes):
        raise ValueError(
            f"http_status takes numbers from 100 to 599, not {codes!r}: "
            "write http_status(404, 410) or http_status(*range(500, 600))"
        )
    wanted = frozenset(codes)
    name = f"http_status({', '.join(map(str, codes))})"
    return Matcher(name, lambda error: root(error).status in wanted)


class ErrorList:
    """A checked, flat list of errors."""

    def __init__(self, errors: Errors) -> None:
        items = list(_flatten(errors))
        self._classes = tuple(item for item in items if isinstance(item, type))
        self._matchers = tuple(item.matches for item in items if isinstance(item, Matcher))

    def __bool__(self) -> bool:
        return bool(self._classes or self._matchers)

    def has(self, matcher: Matcher) -> bool:
        return matcher.matches in self._matchers

    def __contains__(self, error: BaseException) -> bool:
        if is_control_flow(type(error)):  # `Exception` does not take it in
            return any(is_control_flow(kind) and isinstance(error, kind) for kind in self._classes)
        return isinstance(error, self._classes) or any(test(error) for test in self._matchers)


def _flatten(item: object) -> Iterator[type | Matcher]:
    if isinstance(item, Matcher):
        yield item
    elif isinstance(item, str):
        yield from _flatten(_resolve(item.strip()))
    elif isinstance(item, type) and issubclass(item, BaseException):
        if not is_listable(item):
            raise TypeError(
                f"{item.__name__} stops or steers a job and always passes through: "
                "list the errors that the job's work raises"
            )
        yield item
    elif isinstance(item, Iterable) and not isinstance(item, (type, bytes)):
        for member in item:
            yield from _flatten(member)
    else:
        raise TypeError(
            f"{item!r} is not an exception class, a dotted name, or a matcher such as network. "
            "List a class and not an instance, write a status code as http_status(404), "
            "and pass a predicate as when=..."
        )


def _resolve(name: str) -> object:
    try:
        return resolve_name(name if "." in name or ":" in name else f"builtins.{name}")
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"{name!r} does not resolve ({error}): "
            "give the full dotted name of a class, such as 'requests.ConnectionError'"
        ) from error
