"""What is known of job runners before, or without, their adapters."""

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from .._base import time_limits
from .._base.text import name_of, package_of

_control_flow: tuple[type | str, ...] = ()
_listable: tuple[type | str, ...] = ()


def register_control_flow(*kinds: type[BaseException] | str, listable: bool = False) -> None:
    """Name the exceptions with which a job steers its runner. They pass through every rule.

    A time limit or a rate limit is `listable`: a rule takes it if it names that very class.
    A dotted name is looked up only once its module is loaded.
    """
    global _control_flow, _listable
    _control_flow += kinds
    _listable += kinds if listable else ()


def register_time_limit(*kinds: type[BaseException] | str) -> None:
    """Name what a runner raises in a job whose time is up. It is listable control flow, and gets
    past our own guards too. A dotted name is that of the module which defines the class."""
    register_control_flow(*kinds, listable=True)
    for kind in kinds:
        module, _, name = (kind if isinstance(kind, str) else name_of(kind)).rpartition(".")
        time_limits.names.add((module, name))


def is_control_flow(kind: type) -> bool:
    return _is_among(kind, _control_flow)


def is_listable(kind: type) -> bool:
    return (not is_control_flow(kind) or _is_among(kind, _listable)) and issubclass(kind, Exception)


@lru_cache(maxsize=1024)
def _is_among(kind: type, kinds: tuple[type | str, ...]) -> bool:
    return any(_loaded(each) in kind.__mro__ for each in kinds)


def _loaded(kind: type | str) -> object:
    if not isinstance(kind, str):
        return kind
    module, _, name = kind.rpartition(".")
    return getattr(sys.modules.get(module), name, None)


class Runner(NamedTuple):
    package: str
    worker: str
    set_up: str


_runners: list[Runner] = []
#: For each, what makes its Redis the default ledger in a process that is no worker.
installed: dict[str, Callable[[], object] | None] = {}


def register_runner(package: str, *, worker: str, set_up: str) -> None:
    """Have mistakes with this runner named: a rule above its task decorator, or a process that
    has loaded its `worker` module and never ran the line `set_up`."""
    _runners.append(Runner(package, worker, set_up))


def mark_installed(package: str, offer_ledger: Callable[[], object] | None = None) -> None:
    installed[package] = offer_ledger


def runner_without_install() -> Runner | None:
    lacking = (runner for runner in _runners if runner.package not in installed)
    return next((runner for runner in lacking if runner.worker in sys.modules), None)


def runner_that_made(task: object) -> str | None:
    packages = set(map(package_of, type(task).__mro__))
    return next((runner.package for runner in _runners if runner.package in packages), None)
