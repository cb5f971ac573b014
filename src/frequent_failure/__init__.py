"""Quiet while a job will run again. One report when it will not. Real bugs are never touched."""

from . import clients, runners  # noqa: F401  (each registers what is built in)
from ._base.records import Decision, Job
from ._classify.matchers import deadlock, http_status, network, not_sent
from ._core.attempt import attempt
from ._core.defaults import no_default
from ._core.wrapper import FrequentFailureError
from ._decorators import discard_on, retry_on, transient
from ._filter.hook import before_send
from ._settings import configure
from ._upstreams.status import UpstreamStatus, upstreams
from ._upstreams.upstream import Upstream

__version__ = "0.2.0"

__all__ = [
    "Decision",
    "FrequentFailureError",
    "Job",
    "Upstream",
    "UpstreamStatus",
    "attempt",
    "before_send",
    "configure",
    "deadlock",
    "discard_on",
    "http_status",
    "network",
    "no_default",
    "not_sent",
    "retry_on",
    "transient",
    "upstreams",
]
