"""`before_send`'s decision as a Sentry integration."""

from typing import TYPE_CHECKING

import sentry_sdk
from sentry_sdk.integrations import Integration

from ._filter.hook import judge

if TYPE_CHECKING:
    from sentry_sdk.types import Event, Hint

__all__ = ["FrequentFailureIntegration"]


class FrequentFailureIntegration(Integration):
    """Drops events before they are serialised, and leaves `before_send` to you.

    sentry_sdk.init(dsn, integrations=[FrequentFailureIntegration()])
    """

    identifier = "frequent_failure"

    @staticmethod
    def setup_once() -> None:
        # This runs once a process, so the processor asks each client whether it is wanted.
        sentry_sdk.get_global_scope().add_event_processor(_process)


def _process(event: Event, hint: Hint) -> Event | None:
    __tracebackhide__ = True
    if sentry_sdk.get_client().get_integration(FrequentFailureIntegration) is None:
        return event
    return judge(event, hint, is_processed=False)
