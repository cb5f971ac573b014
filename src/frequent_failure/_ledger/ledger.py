"""What any ledger does. `docs/contributing.md` describes the stored form."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

VERSION = 1
HOUR = 3600
KEEP = 7 * 24 * HOUR
#: The longest that a job waits on a ledger, in seconds.
TIMEOUT = 0.5
#: Jobs and causes in one hour. Any more are counted together under `OTHER`.
MAX_ROWS = 10_000
OTHER = "(other)"
#: Upstreams that have failed. Past that, the quarter that changed longest ago are forgotten, but
#: none that is held, or is down and has changed `LATELY`. With no room, each process decides alone.
MAX_UPSTREAMS = 1000
LATELY = 24 * HOUR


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
    def bump(self, windows: Mapping[str, float], now: float, by: int = 1) -> list[int]:
        """Add to the count of each window, and return the counts. A window opens when 1 is first
        added under its key, and closes the given seconds later."""

    def add(self, tally: Tally) -> None:
        """Add to the counts for the hour of `tally.last_seen`."""

    def read(self, since: float) -> list[Tally]:
        """One tally for each job, cause and hour that was last added to at `since` or later."""

    def upstream(self, name: str, now: float) -> tuple[str | None, int]:
        """Its state, as JSON with the time that it `changed`, and how many jobs wait for it."""

    def upstreams(self, now: float) -> list[tuple[str, str, int]]:
        """The name of each, with the same."""

    def swap(self, name: str, old: str | None, new: str) -> tuple[bool, str | None]:
        """Store `new` if the state is still `old`. Return whether so, and the state now stored."""

    def hold(self, name: str, jobs: Iterable[str], until: float, add: bool = True) -> bool:
        """Count these jobs as waiting until then, and return true.

        Without `add`, one that is not counted now stays uncounted.
        """

    def listed(self, name: str, now: float, count: int) -> list[str]:
        """As `held`, newest first, for a reader that must not write."""

    def held(self, name: str, now: float, count: int, newest: bool) -> list[str]:
        """Some of those that wait, in the order of their `until`, or `newest` first."""
