"""Where counts are kept."""

from .ledger import Ledger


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
