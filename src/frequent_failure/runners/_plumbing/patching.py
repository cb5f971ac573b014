"""The one way in which an adapter replaces a runner's method."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

#: Gets the method that it replaces, and then the call's arguments.
type Around = Callable[..., Any]


def patch(owner: object, name: str, around: Around) -> None:
    """On one object, or on the base of a class that defines it, so subclasses stay in force."""
    if isinstance(owner, type):
        owner = next(base for base in owner.__mro__ if name in vars(base))
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return around(original, *args, **kwargs)

    if inspect.iscoroutinefunction(original):
        inspect.markcoroutinefunction(method)
    setattr(owner, name, method)
