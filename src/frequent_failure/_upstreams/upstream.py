"""`Upstream`, as a user declares it."""

import copy
import inspect
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from .._base.log import log_and_suppress
from .._base.records import Duration
from .._base.redaction import scrub
from .._base.text import name_of_function, storable
from .._core.waits import seconds

MAX_NAME = 200


class Upstream:
    """A service that jobs depend on. While it is down they wait, and spend no attempt.

        @retry_on(network, upstream=Upstream("payments", alert_after=timedelta(minutes=1)))
        def charge(order_id): ...

    `name` may be a function of the call's arguments. It returns a name or an `Upstream`, or `None`
    if the call has none. With `alert_after=None`, an outage makes no event.
    """

    def __init__(
        self,
        name: str | Callable[..., str | Upstream | None],
        *,
        alert_after: Duration | None = timedelta(minutes=5),
        hold_for: Duration = timedelta(hours=6),
    ) -> None:
        is_function = callable(name) and not inspect.iscoroutinefunction(name)
        if not (is_function or (isinstance(name, str) and name.strip())):
            raise TypeError(
                f"upstream must be a name, or a plain function of the call, not {name!r}"
            )
        self.name = name if callable(name) else plain_name(name)
        self.alert_after = None if alert_after is None else seconds(alert_after, "alert_after")
        self.hold_for = seconds(hold_for, "hold_for")
        #: Its alerts' issue in Sentry, which all the names from one function share.
        self.issue = _label(name) if callable(name) else plain_name(name)
        self.is_fixed = not callable(name)

    def resolve(
        self, args: tuple[Any, ...] | None, kwargs: Mapping[str, Any]
    ) -> tuple[Upstream, str] | None:
        """This call's upstream, and its name. `args` is `None` if they are not known."""
        if isinstance(self.name, str):
            return self, self.name
        if args is None:
            return None
        with log_and_suppress("naming an upstream"):
            name = self.name(*args, **kwargs)
            if isinstance(name, Upstream):
                return self._with_options_of(name).resolve(args, kwargs)
            if name is not None and (text := plain_name(_as_text(name))):
                return self, text
        return None

    def _with_options_of(self, other: Upstream) -> Upstream:
        upstream = copy.copy(other)
        upstream.issue, upstream.is_fixed = self.issue, False
        return upstream


def _as_text(name: object) -> str:
    """A number or a UUID will do. The text of most other things differs from call to call."""
    if isinstance(name, bool) or not (
        isinstance(name, int) or type(name).__str__ is not object.__str__
    ):
        raise TypeError(
            f"the function returned a {type(name).__name__}, so this call has no upstream: "
            "return a string, an Upstream or None"
        )
    return str(name)


def _label(function: Any) -> str:
    """The same from one deploy to the next. A lambda is told from others by its parameters."""
    label = name_of_function(function)
    if not label.endswith("<lambda>"):
        return label
    return (
        f"{label}({', '.join(inspect.signature(getattr(function, 'func', function)).parameters)})"
    )


def plain_name(name: str) -> str:
    """As it is stored: one name however it is typed, and with no secret in it."""
    return storable(scrub(" ".join(name[: 10 * MAX_NAME].split())).lower(), MAX_NAME)
