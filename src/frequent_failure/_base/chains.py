"""Bounded walks over causes and exception groups."""

from collections.abc import Callable, Iterator

MAX_LINKS = 100


def printed_cause(error: BaseException) -> BaseException | None:
    """The next link of the chain that Sentry shows."""
    return error.__cause__ if error.__suppress_context__ else error.__context__


def explicit_cause(error: BaseException) -> BaseException | None:
    return error.__cause__


def chain(
    error: BaseException | None, step: Callable[[BaseException], BaseException | None]
) -> Iterator[BaseException]:
    """`error`, what `step` leads to up to a cycle or `MAX_LINKS`, and the leaves of each group."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen and len(seen) < MAX_LINKS:
        seen.add(id(error))
        yield error
        if isinstance(error, BaseExceptionGroup):
            yield from leaves(error)
        error = step(error)


def leaves(error: BaseException) -> list[BaseException]:
    """The members of a group at any depth, or else the error alone."""
    found, seen, waiting = [], set(), [error]
    while waiting:
        member = waiting.pop()
        if id(member) in seen:
            continue
        seen.add(id(member))
        if isinstance(member, BaseExceptionGroup):
            waiting.extend(reversed(member.exceptions))
        else:
            found.append(member)
    return found
