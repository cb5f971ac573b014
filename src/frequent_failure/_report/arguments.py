"""Tells whether two calls had the same arguments."""

import hashlib
import pickle
from collections.abc import Hashable, Mapping
from inspect import Signature
from types import SimpleNamespace
from typing import Any


def key_of(
    signature: Signature | None, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Hashable:
    """A digest of the data as it is now, since a batch loop may fill one dict with each customer
    in turn, and beside it the objects that know their own equality."""
    try:
        if signature is not None:
            bound = signature.bind(*args, **kwargs)  # f(1), f(x=1) and f(1, default) are one call
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        digest = hashlib.blake2b(digest_size=16)
        pickler = _Pickler(SimpleNamespace(write=digest.update))
        pickler.objects = []
        pickler.dump((args, sorted(kwargs.items())))
        key = digest.digest(), *pickler.objects
        hash(key)
    except Exception:
        return object()  # equal to no other call: when in doubt, report
    return key


class _Pickler(pickle.Pickler):
    """Only ever writes to a digest. It is here to walk nested data quickly, cycles and all."""

    objects: list[Hashable]

    def reducer_override(self, value: Any) -> Any:
        if value is dict:  # which the two answers below ask for
            return NotImplemented
        if isinstance(value, Hashable):
            self.objects.append(value)  # kept alive, so that no other can take its address
            return dict, ()
        if hasattr(value, "__dict__") and not isinstance(value, (dict, list, set)):
            return dict, (), None, None, iter([(0, type(value)), *vars(value).items()])
        return NotImplemented
