"""`before_send`'s decision as a Sentry integration."""

from typing import TYPE_CHECKING, Any

import sentry_sdk
from sentry_sdk.integrations import Integration

from ._hook import judge, unless_our_log_line

if TYPE_CHECKING:
    from sentry_sdk.types import Event

__all__ = ["FrequentFailureIntegration"]


class FrequentFailureIntegration(Integration):
    """Drops events before they are serialised, and leaves `before_send` to you.

    sentry_sdk.init(dsn, integrations=[FrequentFailureIntegration()])
    """

    identifier = "frequent_failure"

    @staticmethod
    def setup_once() -> None:
        # This runs once a process, so the processor asks each client whether it is wanted.
        scope = sentry_sdk.get_global_scope()
        scope.add_error_processor(_process)
        scope.add_event_processor(unless_our_log_line)


def _process(event: "Event", exc_info: Any) -> "Event | None":
    if sentry_sdk.get_client().get_integration(FrequentFailureIntegration) is None:
        return event
    return judge(event, exc_info[1])
