"""A preview's totals, which are one more row in the ledger."""

import time

from .._ledger.ledger import Tally
from .._settings import settings

#: The row's job. Its `hidden` counts the events that Sentry got, and its `reported` counts those
#: that it would have got.
PREVIEW = "(preview)"


def count(got: int, would_get: int) -> None:
    now = time.time()
    settings.ledger.add(Tally(PREVIEW, "events", got, 0, 0, would_get, now, now, ""))
