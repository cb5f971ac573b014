"""Lets a runner's time limit past our guards. It is raised once, at any line, so a job that went on
after we had swallowed it would have no limit."""

from contextvars import ContextVar

#: Each exception's module and name.
names: set[tuple[str, str]] = set()
#: True where no more of the job's code will run.
are_swallowed: ContextVar[bool] = ContextVar("frequent_failure.time_limits", default=False)


def is_fault(error: BaseException | None) -> bool:
    """Whether a guard of ours may swallow this."""
    if not isinstance(error, Exception):
        return False
    bases = ((base.__module__, base.__name__) for base in type(error).__mro__)
    return names.isdisjoint(bases) or are_swallowed.get()


class suppress_faults:
    __slots__ = ()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return error is not None and is_fault(error)
