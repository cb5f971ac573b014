"""Takes an exception to another process, though one real exception in seven cannot be pickled."""

import pickle
from contextlib import suppress
from types import BuiltinFunctionType
from typing import Any, NamedTuple

# What builtin exceptions keep outside their `__dict__`.
_SLOTS = ("args", "errno", "strerror")


class Parts(NamedTuple):
    """Each is pickled by itself, so that one which fails at either end costs only itself."""

    whole: bytes | None
    classes: list[bytes | None]
    attributes: dict[str, bytes | None]


def take_apart(error: BaseException) -> tuple[Any, ...]:
    slots = {name: getattr(error, name) for name in _SLOTS if hasattr(type(error), name)}
    attributes = {name: _dump(value) for name, value in {**slots, **vars(error)}.items()}
    return _dump(error), [_dump(base) for base in type(error).__mro__], attributes


def put_together(parts: Parts) -> BaseException:
    """The same class, or its nearest base that exists here, with what attributes could travel."""
    kind = next(filter(None, map(_load, parts.classes)))
    error = _load(parts.whole)
    if type(error) is not kind:
        error = without_init(kind, "", [Exception()])
    for name, data in parts.attributes.items():  # many a `__reduce__` leaves some out
        with suppress(Exception):
            if (value := _load(data)) is not None or name not in _SLOTS:
                BaseException.__setattr__(error, name, value)
    return error  # type: ignore[no-any-return]


def without_init(kind: Any, text: str, members: Any) -> Any:
    """An instance made by the nearest base in C, since the class's own code may do anything."""
    if issubclass(kind, BaseExceptionGroup):  # which insists on its members
        return BaseExceptionGroup.__new__(kind, text, members)
    makers = (vars(base).get("__new__") for base in kind.__mro__)
    return next(new for new in makers if isinstance(new, BuiltinFunctionType))(kind, text)


def _dump(value: object) -> bytes | None:
    with suppress(Exception):
        return pickle.dumps(value)
    return None


def _load(data: bytes | None) -> Any:
    with suppress(Exception):
        return pickle.loads(data or b"")
    return None
