"""Quiet while a job will run again. One report when it will not. Real bugs are never touched."""

from ._attempt import attempt
from ._decorators import discard_on, retry_on, transient
from ._error import FrequentFailureError
from ._hook import before_send
from ._matching import http_status, network
from ._records import Decision, Job
from ._settings import configure

__all__ = [
    "Decision",
    "FrequentFailureError",
    "Job",
    "attempt",
    "before_send",
    "configure",
    "discard_on",
    "http_status",
    "network",
    "retry_on",
    "transient",
]
