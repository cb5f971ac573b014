"""What any ledger does. `docs/outages.md` describes the stored form."""

from typing import NamedTuple, Protocol

VERSION = 1
HOUR = 3600
KEEP = 7 * 24 * HOUR
#: The longest that a job waits on a ledger, in seconds.
TIMEOUT = 0.5
#: Jobs and causes in one hour. Any more are counted together under `OTHER`.
MAX_ROWS = 10_000
OTHER = "(other)"


class Tally(NamedTuple):
    """Counts for one job and cause. A ledger adds them up, hour by hour."""

    job: str
    cause: str
    hidden: int
    gave_up: int
    discarded: int
    reported: int
    first_seen: float
    last_seen: float
    message: str


class Ledger(Protocol):
    def bump(self, key: str, span: float, now: float) -> int:
        """Count one more in the window for `key`, which closes `span` seconds after its first."""

    def add(self, tally: Tally) -> None:
        """Add to the counts for the hour of `tally.last_seen`."""

    def read(self, since: float) -> list[Tally]:
        """One tally for each job, cause and hour that was last added to at `since` or later."""
