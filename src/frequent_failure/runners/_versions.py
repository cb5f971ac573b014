"""Refuses a version of a runner on which an adapter would be silently wrong."""

import re
from operator import attrgetter
lazy from importlib import metadata


def require(package: str, oldest: str, newest: str, owner: object = None, *needs: str) -> None:
    """`needs` are the dotted attributes of `owner` that the adapter cannot do without."""
    found = metadata.version(package)
    lacks = next((f", which lacks {name}" for name in needs if not _has(owner, name)), "")
    if lacks or _numbers(found) < _numbers(oldest):
        raise RuntimeError(
            f"frequent_failure works with {package} {oldest} to {newest}, "
            f"and this is {found}{lacks}"
        )


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def _has(owner: object, name: str) -> bool:
    try:
        attrgetter(name)(owner)
    except AttributeError:
        return False
    return True
