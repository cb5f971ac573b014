"""Quiet while a job will run again. One report when it will not. Real bugs are never touched."""

from . import clients, runners  # noqa: F401  (each registers what is built in)
from ._base.records import Decision, Job
from ._classify.matchers import deadlock, http_status, network, not_sent
from ._error.wrapper import FrequentFailureError
from ._execute.attempt import attempt
from ._execute.decorators import discard_on, retry_on, transient
from ._execute.defaults import no_default
from ._report.filter import before_send
from ._report.settings import configure
from ._rules.upstream import Upstream
from ._upstreams.status import UpstreamStatus, upstreams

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
