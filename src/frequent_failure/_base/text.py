"""Names, messages and tracebacks that are safe to write down."""

import traceback
from typing import Any

from .redaction import scrub
from .time_limits import suppress_faults


def one_line(text: str) -> str:
    """Spell out line breaks and terminal codes, so that they cannot forge or repaint output."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def storable(text: str, limit: int) -> str:
    """Cut short, and without the lone surrogates and NULs that a ledger cannot hold."""
    return text[:limit].encode(errors="replace").decode().replace("\0", "?")


def message_of(error: BaseException) -> str:
    with suppress_faults():
        return scrub(str(error))
    return "<unprintable>"


def discard_reason(error: BaseException) -> str:
    """For a runner's own record of a discarded job."""
    return f"discarded on {type(error).__name__}: {message_of(error)}"


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def name_of(kind: type) -> str:
    module = kind.__module__
    return kind.__qualname__ if module == "builtins" else f"{module}.{kind.__qualname__}"


def name_of_function(function: object) -> str:
    named: Any = getattr(function, "func", function)  # a partial
    named = named if hasattr(named, "__qualname__") else type(named)
    return f"{getattr(named, '__module__', '')}.{named.__qualname__}"


def is_named(error: object, *names: str) -> bool:
    """Whether its class, or a base, has one of these names, whichever package that is from."""
    return any(base.__name__ in names for base in type(error).__mro__)


def traceback_of(error: BaseException) -> str:
    """The error's own traceback. Its chain is left out, having no bound on its size."""
    frames = "".join(map(scrub, traceback.format_tb(error.__traceback__, limit=-50)))
    return (
        f"Traceback (most recent call last):\n{frames}{name_of(type(error))}: {message_of(error)}"
    )


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
