"""The `failures` fixture. pytest finds it by itself once this package is installed.

def test_an_outage_is_reported_once(failures):
    with pytest.raises(ConnectionError):
        deliver(42)
    assert len(failures.events) == 1
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pytest

from .._base.records import Decision
from .._filter import waiting
from .._filter.hook import before_send
from .._safety_net import unresolved
from .._sentry import alarm
from .._settings import settings
from .._upstreams.shared import circuits
from ._worker import SimulatedJob, Worker

if TYPE_CHECKING:
    from sentry_sdk.envelope import Envelope

__all__ = ["Failures", "SimulatedJob", "Worker", "failures"]


@dataclass
class Failures:
    #: The events that Sentry would have received.
    #: Out of the repr, or each event's variables would hold all the earlier ones.
    events: list[dict[str, Any]] = field(default_factory=list, repr=False)
    #: Every decision, as `configure(on_failure=...)` gets it.
    decisions: list[Decision] = field(default_factory=list)
    _cleanups: ExitStack = field(default_factory=ExitStack, repr=False)

    def worker(self, app: object = None, *, retries: int = 0, retry_delay: float = 0) -> Worker:
        """Run jobs as a worker would, with no broker and on a simulated clock.

        `app` is a Celery app, a Dramatiq broker or a Huey instance, whose jobs now come here. For a
        plain function, `retries` and `retry_delay` are those of a runner that retries every error.
        """
        return self._cleanups.enter_context(Worker(retries, retry_delay).running(app))

    def exit(self) -> None:
        """Report what would be reported if the process ended now."""
        alarm.send_all()


def _forget() -> None:
    unresolved.reset()
    waiting.reset()
    circuits.clear()


@pytest.fixture
def failures() -> Iterator[Failures]:
    """No waits, fresh state, and a real Sentry client that sends to `failures.events`."""
    import sentry_sdk
    from sentry_sdk.transport import Transport

    seen = Failures()

    class Sink(Transport):
        def capture_envelope(self, envelope: Envelope) -> None:
            if event := envelope.get_event():
                seen.events.append(dict(event))

    client = sentry_sdk.Client(
        "http://test@localhost/1",
        transport=Sink,
        before_send=before_send,
        auto_enabling_integrations=False,  # importing them all would take seconds
    )
    scope = sentry_sdk.get_global_scope()
    their_client, their_settings = scope.client, dict(vars(settings))
    scope.set_client(client)
    settings.for_a_test(seen.decisions.append)
    _forget()
    try:
        with sentry_sdk.isolation_scope(), seen._cleanups:
            yield seen
    finally:
        _forget()
        vars(settings).update(their_settings)
        scope.set_client(their_client)
        client.close()
