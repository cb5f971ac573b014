"""Keeps a runner's own exception filters working."""

from collections.abc import Callable
from contextlib import suppress

from ... import FrequentFailureError


def for_filter(error: BaseException, accepts: Callable[[BaseException], object]) -> BaseException:
    """What to show a filter: the original, unless it asks for `FrequentFailureError` by name.

    A filter that takes any error but the original would take the wrapper too, and must not get it.
    """
    if not isinstance(error, FrequentFailureError) or (original := error.__cause__) is None:
        return error
    with suppress(Exception):  # a predicate need not expect these
        if not accepts(original) and accepts(error) and not accepts(Exception()):
            return error
    return original
