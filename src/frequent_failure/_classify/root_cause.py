"""Follows an error to its root cause, asking each client what its own link means."""

from collections.abc import Iterator
from operator import attrgetter

from .._base.chains import MAX_LINKS, leaves
from .._base.time_limits import suppress_faults
from . import advice, any_sdk
from .clients import PERMANENT, Classification, has_own_rule, rules_for


def root(error: BaseException, groups: int = 2) -> Classification:
    """What the root cause says. What nobody recognises is permanent."""
    *_, (_, answer) = links(error, groups)
    return answer if answer.inner is None else PERMANENT


def links(error: BaseException, groups: int = 2) -> Iterator[tuple[BaseException, Classification]]:
    """Each error on the way to the root cause, and what it says."""
    for _ in range(MAX_LINKS):
        yield error, (answer := _classify(error, groups))
        if answer.inner is None:
            return
        error = answer.inner


def refuses_retries(error: BaseException) -> bool:
    """As Temporal's errors can. The runner takes their word, so a hidden one would be lost."""
    return getattr(error, "non_retryable", None) is True


def _classify(error: BaseException, groups: int) -> Classification:
    if isinstance(error, BaseExceptionGroup):  # one error for each address or task
        members = [root(leaf, groups - 1) for leaf in leaves(error)] if groups else [PERMANENT]
        transient, deadlock = (all(map(attrgetter(x), members)) for x in ("transient", "deadlock"))
        return Classification(transient, deadlock=deadlock)
    with suppress_faults():  # an attribute, or a rule, may raise anything
        answers = (rule(error) for rule in (*rules_for(error), any_sdk.classify))
        answer = next(answer for answer in answers if answer is not None)
        # A client's own rule knows whether its `retryable` means anything.
        is_final = getattr(error, "retryable", None) is False and not has_own_rule(error)
        if is_final or refuses_retries(error):
            return Classification(False, status=answer.status)  # which outranks its cause
        return answer
    return PERMANENT


def retry_after(error: BaseException) -> float:
    """The seconds that the upstream asked for, or 0 if it asked for nothing sensible."""
    waits = (
        answer.retry_after or advice.wait_in_attribute(link)
        for leaf in leaves(error)
        for link, answer in links(leaf)
    )
    return max(waits, default=0.0)
