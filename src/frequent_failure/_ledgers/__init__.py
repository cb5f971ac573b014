"""Where counts are kept. `docs/outages.md` describes the stored form."""

from typing import Protocol

from .._records import HOUR, Tally

VERSION = 1
KEEP = 7 * 24 * HOUR
#: The longest that a job waits on a ledger, in seconds.
TIMEOUT = 0.5
#: Jobs and causes in one hour. Any more are counted together under `OTHER`.
MAX_ROWS = 10_000
OTHER = "(other)"


class Ledger(Protocol):
    def bump(self, key: str, span: float, now: float) -> int:
        """Count one more in the window for `key`, which closes `span` seconds after its first."""

    def add(self, tally: Tally) -> None:
        """Add to the counts for the hour of `tally.last_seen`."""

    def read(self, since: float) -> list[Tally]:
        """One tally for each job, cause and hour that was last added to at `since` or later."""


def open_ledger(url: str) -> Ledger:
    """Check a URL and return its ledger, which does no I/O until it is used."""
    scheme, separator, rest = str(url).strip().partition("://")
    scheme = scheme.lower()
    if separator and scheme == "sqlite":
        from .sqlite import SqliteLedger

        return SqliteLedger(rest)
    if separator and scheme in ("redis", "rediss", "unix"):
        try:
            from .redis import RedisLedger
        except ImportError as error:
            raise ImportError("a Redis ledger needs the extra: frequent-failure[redis]") from error

        return RedisLedger.from_url(f"{scheme}://{rest}")
    # The URL is not repeated, since it may hold a password.
    raise ValueError("a ledger's URL starts with sqlite:/// or redis://, and this one does not")
