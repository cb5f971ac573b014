"""Refuses a version of a runner on which an adapter would be silently wrong."""

import re
from operator import attrgetter
lazy from importlib import metadata

from ..._base.log import log


def require(package: str, oldest: str, newest: str, owner: object = None, *needs: str) -> None:
    """`needs` are the dotted attributes of `owner` that the adapter cannot do without."""
    found = metadata.version(package)
    lacks = next((f", which lacks {name}" for name in needs if not _has(owner, name)), "")
    if lacks or _numbers(found) < _numbers(oldest):
        raise RuntimeError(
            f"frequent_failure works with {package} {oldest} to {newest}, "
            f"and this is {found}{lacks}"
        )
    if _series(found) > _series(newest):
        log.warning("frequent_failure is tested with %s up to %s, not %s", package, newest, found)


def _series(version: str) -> list[int]:
    """The part whose change may break an adapter: the major number, or before 1.0 the minor."""
    numbers = _numbers(version)
    return numbers[:1] if numbers[0] else numbers


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def _has(owner: object, name: str) -> bool:
    try:
        attrgetter(name)(owner)
    except AttributeError:
        return False
    return True
