"""Tells whether two calls had the same arguments, in bounded time and keeping none of them."""

import weakref
from collections.abc import Hashable, Mapping, Set
from contextlib import suppress
from inspect import Signature
from typing import Any

from .._base.time_limits import is_fault

#: How much of each argument is read: this many values, with a text counting one for each 4 kB.
MAX_VALUES = 2000
_MAX_DEPTH = 12


def key_of(
    signature: Signature | None, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Hashable:
    """A digest of the data as it is now, since a batch may fill one dict with each customer."""
    try:
        if signature is not None:
            bound = signature.bind(*args, **kwargs)  # f(1), f(x=1) and f(1, default) are one call
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if len(args) + len(kwargs) > 20:  # they share one allowance
            args, kwargs = (args, kwargs), {}
        return frozenset((name, _key(value)) for name, value in (*enumerate(args), *kwargs.items()))
    except Exception as error:
        if not is_fault(error):
            raise
        return object()  # equal to no other call: when in doubt, report


def _key(argument: object) -> Hashable:
    reader = _Reader()
    digest = reader.digest(argument, 0)
    # What was not read may differ, so then only the very same object will do.
    return digest, frozenset(reader.identities), id(argument) if reader.left < 0 else None


class _Reader:
    def __init__(self) -> None:
        self.left = MAX_VALUES
        #: Objects that are equal only to themselves. Their addresses may be used again.
        self.identities: list[Hashable] = []
        self._open: list[int] = []

    def digest(self, value: Any, depth: int) -> int:
        kind: Any = type(value)
        self.left -= 1
        if isinstance(value, (str, bytes, bytearray)):
            self.left -= len(value) >> 12
            text = value if self.left >= 0 else value[:4096]
            return hash((len(value), bytes(text) if isinstance(text, bytearray) else text))
        if kind is int:
            return hash((value, value < -1))  # -1 and -2 have one hash
        if value is None or not isinstance(value, (Mapping, Set, list, tuple)):
            if value is not None and kind.__hash__ is object.__hash__:
                self.identities.append(_weakly(value))
            with suppress(TypeError):  # it is unhashable, or holds something that is
                return hash((kind, value))
        return self._contents(value, depth + 1)

    def _contents(self, value: Any, depth: int) -> int:
        if id(value) in self._open:
            return 0
        if depth > _MAX_DEPTH:
            self.left = -1
        self._open.append(id(value))
        is_ordered = isinstance(value, (list, tuple))
        members = value if is_ordered or isinstance(value, (Set, Mapping)) else _fields(value)
        digests = []
        for member in members:
            if self.left < 0:
                break
            digest = self.digest(member, depth)
            if isinstance(members, Mapping):
                digest = hash((digest, self.digest(members[member], depth)))
            digests.append(digest)
        self._open.pop()
        kind = None if members is value else type(value)
        return hash((kind, len(members), tuple(digests) if is_ordered else frozenset(digests)))


def _fields(value: Any) -> Mapping[str, Any]:
    """Of an object that is compared by its contents. An array has none, and is known by address."""
    slots = (name for base in type(value).__mro__ for name in getattr(base, "__slots__", ()))
    fields = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    return {**fields, **getattr(value, "__dict__", {})} or {"id": id(value)}


def _weakly(value: object) -> Hashable:
    with suppress(TypeError):
        return weakref.ref(value)
    return value
