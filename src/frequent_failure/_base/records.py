"""Plain records: what callbacks and listeners are handed."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

type Duration = float | timedelta
#: A rule such as `transient()`, or a list of them.
type Default = Callable[..., Any] | Iterable[Callable[..., Any]] | None

Outcome = Literal[
    "hidden",
    "discarded",
    "gave_up",
    "still_failing",
    "unhandled",
    "unresolved",
    "postponed",
    "upstream_down",
    "recovered",
]


@dataclass(frozen=True, slots=True)
class Job:
    """The job that `on_give_up` or `on_discard` is told about. A plain call has no `id`."""

    name: str
    id: str | None
    # Out of the repr, so that logging a job does not record its arguments.
    args: tuple[Any, ...] = field(repr=False)
    kwargs: Mapping[str, Any] = field(repr=False)
    attempt: int


@dataclass(frozen=True, slots=True)
class Decision:
    """What became of a failure, for `configure(on_failure=...)`."""

    job: str
    cause: str
    message: str
    attempt: int
    outcome: Outcome
    #: Seconds until the next try, where a rule of ours chose them.
    retry_in: float | None = None
    #: Whether an event went to Sentry.
    reported: bool = False
    #: How many calls this stands for: held failures in a report, or jobs that wait at a recovery.
    count: int = 1
    #: The runner's id for the job. A plain call has none.
    job_id: str | None = None
    #: The name of the upstream that the call used.
    upstream: str | None = None
