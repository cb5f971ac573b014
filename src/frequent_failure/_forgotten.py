"""A job under a runner whose `install` was never called. That may cost quiet, and nothing else."""

import sys
from functools import cache
from typing import Any, NamedTuple

from . import _outcomes, _plugins, _sdk
from ._chains import callers, traceback_entries
from ._error import wrap
from ._failure import Failure
from ._log import Shield, log


class Forgotten(NamedTuple):
    """An adapter's answer, when it finds its runner at work without it."""

    line: str
    #: The runner's own filter knows the original error, and would not know the wrapper.
    wants_original: bool = False
    #: Sentry's integration for this runner reports dead jobs, and only those.
    reports_deaths: bool = False


class Stack:
    """What lies around a failure: the modules that called it, and the tasks that are running."""

    def __init__(self, error: BaseException) -> None:
        self._callers = callers()
        self.modules = {frame.f_globals.get("__name__", "") for frame in self._callers}
        below = [entry.tb_frame for entry in reversed(traceback_entries(error))]
        self._frames = below + self._callers

    def task(self, kind: type) -> Any:
        """The object of `kind` that a worker holds, or else that declares a running function."""
        found = self._declared()
        for frame in self._callers:
            if _plugins.package_of(frame.f_globals.get("__name__")) in _plugins.known("runners"):
                found.extend(frame.f_locals.values())
        return next((each for each in reversed(found) if issubclass(type(each), kind)), None)

    def packages(self) -> set[str]:
        kinds = {kind.__module__ for kind in set(map(type, self._declared()))}
        return set(map(_plugins.package_of, self.modules | kinds))

    def _declared(self) -> list[object]:
        # A task decorator leaves the task under the name of the function that it runs.
        return [frame.f_globals.get(frame.f_code.co_name) for frame in self._frames]


def find_runner(failure: Failure) -> tuple[str, Forgotten] | None:
    """The runner that is at work here, if any. The first time, warn of its missing line."""
    runners = [name for name in _plugins.known("runners") if name in sys.modules]
    if not runners:
        return None
    with Shield("looking for a runner"):
        stack = Stack(failure.error)
        for runner in sorted(stack.packages().intersection(runners)):
            if found := _plugins.load("runners", runner).forgotten(stack, failure.error):
                _warn(runner, found.line)
                return runner, found
    return None


def without_install(failure: Failure) -> BaseException | None:
    """What a `transient` job should raise, or `None` if no runner is at work here."""
    if (at_work := find_runner(failure)) is None:
        return None
    runner, found = at_work
    if found.reports_deaths and _sdk.has_integration(runner):
        failure.loud = True
    else:
        why = f"may not be retried: frequent_failure.runners.{runner}.install was never called"
        _outcomes.report(failure, "still_failing", why)
    if not found.wants_original:
        return wrap(failure)
    failure.mark(failure.error)
    return failure.error


@cache
def _warn(runner: str, line: str) -> None:
    log.warning(
        "A job is running under %s, whose retries we cannot see. Add to the worker's set-up: "
        "from frequent_failure.runners.%s import install; %s",
        runner,
        runner,
        line,
    )
