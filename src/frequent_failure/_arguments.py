"""Tells whether two calls had the same arguments."""

from collections.abc import Hashable, Mapping
from inspect import Signature
from typing import Any

_DEPTH = 8
_LONG = 256


def key_of(
    signature: Signature | None, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Hashable:
    """A snapshot, since a batch loop may fill one dict with each customer in turn."""
    try:
        if signature is not None and kwargs:
            bound = signature.bind(*args, **kwargs)  # f(1) and f(x=1) are one call
            args, kwargs = bound.args, bound.kwargs
        key = _freeze(args, _DEPTH), _freeze(kwargs, _DEPTH)
        hash(key)
    except Exception:
        return object()  # equal to no other call: when in doubt, report
    return key


class _Same:
    """Equal by identity. It keeps the object alive, so that no other can take its address."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def _freeze(value: Any, depth: int) -> object:
    if isinstance(value, (str, bytes)):
        return value if len(value) < _LONG else (len(value), hash(value))
    if not depth:
        return _Same(value)
    if isinstance(value, dict):
        return _shrunk(frozenset((k, _freeze(v, depth - 1)) for k, v in value.items()))
    if isinstance(value, (list, tuple)):
        return _shrunk(tuple(_freeze(item, depth - 1) for item in value))
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, Hashable):
        return value
    if fields := getattr(type(value), "__dataclass_fields__", None):
        return type(value), _freeze([getattr(value, name) for name in fields], depth - 1)
    if hasattr(type(value), "model_fields"):  # pydantic
        return type(value), _freeze(vars(value), depth - 1)
    return _Same(value)


def _shrunk(items: frozenset[Any] | tuple[Any, ...]) -> Hashable:
    """A long collection of plain values is kept as its hash, to bound what is held."""
    plain = (str, bytes, int, float)
    if len(items) >= _LONG and all(isinstance(item, plain) for item in items):
        return len(items), hash(repr(items))
    return items
