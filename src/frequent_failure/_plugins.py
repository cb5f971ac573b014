"""Finds the file that knows a third-party package, named after it in `runners` or `_clients`."""

import os
import sys
from functools import cache, lru_cache
from importlib import import_module
from types import ModuleType


@cache
def known(folder: str) -> frozenset[str]:
    """The packages that `folder` has a file for."""
    import pkgutil

    path = os.path.join(os.path.dirname(__file__), folder)
    return frozenset(m.name for m in pkgutil.iter_modules([path]) if not m.name.startswith("_"))


def load(folder: str, package: str) -> ModuleType:
    return import_module(f"{__package__}.{folder}.{package}")


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def packages_behind(folder: str, kind: type) -> list[str]:
    """The known packages that define `kind` or its bases, nearest first."""
    packages = dict.fromkeys(package_of(base.__module__) for base in kind.__mro__)
    return [package for package in packages if package in known(folder)]


@lru_cache(maxsize=1024)
def behind(folder: str, kind: type) -> tuple[ModuleType, ...]:
    """Their files. The class exists, so these import no package that is not loaded already."""
    return tuple(load(folder, package) for package in packages_behind(folder, kind))


def is_control_flow(kind: type) -> bool:
    """Whether a runner uses this class to steer a job, and not to say that it failed."""
    if kind.__module__ == "billiard.exceptions" and "celery" in sys.modules:  # its time limit
        return issubclass(kind, load("runners", "celery").CONTROL_FLOW)
    return any(issubclass(kind, runner.CONTROL_FLOW) for runner in behind("runners", kind))
