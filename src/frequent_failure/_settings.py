"""`configure`, and the state that it sets."""

import inspect
import os
from collections.abc import Callable
from typing import Any

from ._base.records import Decision
from ._ledger import open_ledger
from ._ledger.fallback import LedgerWithFallback

VARIABLE = "FREQUENT_FAILURE_LEDGER"
_PREVIEW = "FREQUENT_FAILURE_PREVIEW"
_UNCHANGED: Any = sentinel("unchanged")


class Settings:
    def __init__(self) -> None:
        self.on_failure: Callable[[Decision], object] | None = None
        self.thin = True
        self.skip_waits = False
        self.preview = False
        self._chosen_preview: bool | None = None
        self.ledger = LedgerWithFallback(None)
        self._configured = False
        self.ledger_url = ""

    def choose_ledger(self, url: str | None) -> None:
        chosen = url or os.environ.get(VARIABLE, "").strip()
        self.ledger = LedgerWithFallback(open_ledger(chosen) if chosen else None)
        self._configured, self.ledger_url = bool(url), chosen

    def choose_preview(self, preview: bool | None) -> None:
        if not isinstance(preview, (bool, type(None))):
            raise TypeError(f"preview must be True or False, not {preview!r}")
        self._chosen_preview = preview
        self.preview = _is_on(_PREVIEW) if preview is None else preview

    def read_environment(self) -> None:
        """Called as jobs are declared, so that a bad URL fails at start-up and not in an outage."""
        self.choose_preview(self._chosen_preview)
        if not self._configured and os.environ.get(VARIABLE, "").strip() != self.ledger_url:
            self.choose_ledger(None)

    def offer_redis(self, find_pool: Callable[[], Any], namespace: str = "") -> None:
        """Unless a ledger is named, keep it in the Redis that this connection pool leads to, under
        keys that start with `namespace`."""
        if not self.ledger_url and self.ledger.shared is None:
            from ._ledger.redis import RedisLedger

            self.ledger.shared = RedisLedger(find_pool, namespace)

    def for_a_test(self, on_failure: Callable[[Decision], object]) -> None:
        """No waits, and no real ledger, whatever the environment names."""
        self.on_failure, self.skip_waits = on_failure, True
        self.choose_preview(False)
        self.ledger = LedgerWithFallback(None)
        self._configured, self.ledger_url = True, "memory"


def _is_on(variable: str) -> bool:
    word = os.environ.get(variable, "").strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off", ""):
        raise ValueError(f"{variable} must be 1 or 0, not {word!r}")
    return word in ("1", "true", "yes", "on")


settings = Settings()
offer_redis = settings.offer_redis


def configure(
    ledger: str | None = _UNCHANGED,
    on_failure: Callable[[Decision], object] | None = _UNCHANGED,
    *,
    thin: bool = _UNCHANGED,
    preview: bool | None = _UNCHANGED,
) -> None:
    """Set where counts are kept, who hears of each decision, and whether floods are thinned.
    With `preview`, nothing is hidden yet, and what would be is tagged.

        configure(ledger="redis://localhost:6379/1", on_failure=count_it)

    What is left out stays as it is, and `None` restores a default. With no arguments at all,
    every default is restored.
    """
    if all(option is _UNCHANGED for option in (ledger, on_failure, thin, preview)):
        ledger, on_failure, thin, preview = None, None, True, None
    if on_failure not in (_UNCHANGED, None) and (
        not callable(on_failure) or inspect.iscoroutinefunction(on_failure)
    ):
        raise TypeError(f"on_failure must be a plain function of one record, not {on_failure!r}")
    if preview is not _UNCHANGED:
        settings.choose_preview(preview)
    if ledger is not _UNCHANGED:
        settings.choose_ledger(ledger)
    if on_failure is not _UNCHANGED:
        settings.on_failure = on_failure
    if thin is not _UNCHANGED:
        settings.thin = thin
