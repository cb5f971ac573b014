"""Ties a failure to an exception, for wherever that is seen next."""

from inspect import isfunction
from typing import Any
lazy from multiprocessing.reduction import ForkingPickler

from .._base.chains import leaves
from .failure import Failure, State


class _Attributes(dict[str, Any]):
    """Takes the place of an exception's `__dict__`. Builtin exceptions allow no weak reference,
    and a mark among the attributes would show in `vars`, in messages built on that, and in pickles.
    """

    __slots__ = ("failure",)
    failure: Failure | None

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def own_attributes(error: BaseException) -> dict[str, Any]:
    """Not `vars`, which a wrapper answers with its cause's."""
    attributes: dict[str, Any] = object.__getattribute__(error, "__dict__")
    return attributes


def mark(error: BaseException, failure: Failure | None) -> None:
    attributes = _Attributes(own_attributes(error))
    attributes.failure = failure
    BaseException.__setattr__(error, "__dict__", attributes)  # a frozen dataclass would refuse


def failure_of(error: BaseException, since: int | None = None) -> Failure | None:
    """The error's mark. Given `since`, only one made within the call that began then."""
    failure: Failure | None = getattr(own_attributes(error), "failure", None)
    if failure is None or since is None or (failure.serial > since and failure.led_to(error)):
        return failure
    return None


def failures_of(error: BaseException, since: int | None = None) -> list[Failure]:
    """The error's own failure, or those of a group in which every leaf has one."""
    if own := failure_of(error, since):
        return [own]
    members = leaves(error)
    found = [failure for leaf in members if (failure := failure_of(leaf, since))]
    return found if len(found) == len(members) else []


def tell_the_parent_process() -> None:
    """Have a pool, and no other pickler, pass on that an error is reported already."""

    def reduce(attributes: _Attributes) -> tuple[Any, ...]:
        failure = attributes.failure
        if failure is None or failure.state is not State.DEAD:
            return attributes.__reduce__()
        if isfunction(type(failure.error).__reduce__):  # its own may take these as arguments
            return attributes.__reduce__()
        return _reported, (dict(attributes), failure.job)

    ForkingPickler.register(_Attributes, reduce)


def _reported(plain: dict[str, Any], job: str) -> dict[str, Any]:
    attributes = _Attributes(plain)
    attributes.failure = Failure(Exception(), job, state=State.DEAD)
    return {**plain, "__dict__": attributes}  # unpickling assigns each of these in turn
