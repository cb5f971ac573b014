"""One module for each job runner, and the parts that they are built from.

An adapter has `install`, a `Run` subclass, `CONTROL_FLOW` and `forgotten`. See `docs/adapters.md`.
"""

from .._forgotten import Forgotten, Stack
from .._run import Run, supervise
from ._filters import for_filter
from ._waiting import KEEP_UNKNOWN, UnknownJobs, report_expired

__all__ = [
    "KEEP_UNKNOWN",
    "Forgotten",
    "Run",
    "Stack",
    "UnknownJobs",
    "for_filter",
    "report_expired",
    "supervise",
]
