"""`Upstream`, as a user declares it."""

import inspect
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from .._base.log import log_and_suppress
from .._base.redaction import scrub
from .._base.text import storable
from .waits import Duration, seconds

MAX_NAME = 200


class Upstream:
    """A service that jobs depend on. While it is down they wait, and spend no attempt.

        @retry_on(network, upstream=Upstream("payments", alert_after=timedelta(minutes=1)))
        def charge(order_id): ...

    `name` may be a function of the call's arguments. If that returns `None`, the call has none.
    """

    def __init__(
        self,
        name: str | Callable[..., str | None],
        *,
        alert_after: Duration = timedelta(minutes=5),
        hold_for: Duration = timedelta(hours=6),
    ) -> None:
        is_function = callable(name) and not inspect.iscoroutinefunction(name)
        if not (is_function or (isinstance(name, str) and name.strip())):
            raise TypeError(
                f"upstream must be a name, or a plain function of the call, not {name!r}"
            )
        self.name = name if callable(name) else plain_name(name)
        self.alert_after = seconds(alert_after, "alert_after")
        self.hold_for = seconds(hold_for, "hold_for")

    def name_for(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str | None:
        if isinstance(self.name, str):
            return self.name
        with log_and_suppress("naming an upstream"):
            name = self.name(*args, **kwargs)
            return None if name is None else plain_name(str(name)) or None
        return None


def plain_name(name: str) -> str:
    """As it is stored: one name however it is typed, and with no secret in it."""
    return storable(scrub(" ".join(name[: 10 * MAX_NAME].split())).lower(), MAX_NAME)
