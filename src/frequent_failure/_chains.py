"""Bounded walks over causes and exception groups, and walks over frames."""

import sys
from collections.abc import Callable, Iterator
from types import FrameType, TracebackType

MAX_LINKS = 100


def follow(
    error: BaseException, step: Callable[[BaseException], BaseException | None]
) -> Iterator[BaseException]:
    """`error` and what `step` leads to from it, up to a cycle or `MAX_LINKS`."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen and len(seen) < MAX_LINKS:
        seen.add(id(link))
        yield link
        link = step(link)


def callers() -> list[FrameType]:
    """The stack, innermost first. `traceback.walk_stack` also works out each line, slowly."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames


def traceback_entries(error: BaseException) -> list[TracebackType]:
    """Outermost first. `traceback.walk_tb` gives the frames, but not the entries that hold them."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def is_group(error: BaseException) -> bool:
    # By name, to take in the backport that Python 3.10 uses.
    return any(base.__name__ == "BaseExceptionGroup" for base in type(error).__mro__)


def leaves(error: BaseException) -> list[BaseException]:
    """The members of a group at any depth, or else the error alone."""
    found, seen, waiting = [], set(), [error]
    while waiting:
        member = waiting.pop()
        if id(member) in seen:
            continue
        seen.add(id(member))
        if is_group(member):
            waiting.extend(reversed(member.exceptions))  # type: ignore[attr-defined]
        else:
            found.append(member)
    return found
