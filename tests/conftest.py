import logging
import os
import signal
import time

import pytest
import sentry_sdk
from hypothesis import settings as hypothesis_settings
from loopback import Sink, Upstream
from sentry_sdk.integrations.logging import LoggingIntegration
from servers import RedisServer

from frequent_failure import before_send
from frequent_failure.sentry import FrequentFailureIntegration

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

# Nothing here may leave this machine, or write to somebody's real ledger.
for name in list(os.environ):
    if name.lower().endswith("_proxy") or name in ("SENTRY_DSN", "FREQUENT_FAILURE_LEDGER"):
        del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(autouse=True)
def restored_process():
    """A worker that runs in place takes the process for its own. Celery's sets up logging and
    writes to the environment, and RQ's takes the signals. None of that may reach the next test."""
    every = logging.root, *logging.root.manager.loggerDict.values()
    loggers = [
        (each, each.level, each.propagate, list(each.handlers))
        for each in every
        if isinstance(each, logging.Logger)
    ]
    handlers = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)}
    environment = dict(os.environ)
    yield
    logging.captureWarnings(False)
    for logger, level, propagates, its_handlers in loggers:
        logger.propagate, logger.handlers = propagates, its_handlers
        if logger.level != level:  # setting one empties the cache of every logger
            logger.setLevel(level)
    for number, handler in handlers.items():
        if signal.getsignal(number) != handler:  # or it would undo the library's interception
            signal.signal(number, handler)
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)


@pytest.fixture(params=["before_send", "integration", "both"])
def events(request, failures):
    """The events of a real client that also makes events of logged errors, with each hook."""
    integrations = [LoggingIntegration(event_level="ERROR", level=None)]
    if request.param != "before_send":
        integrations.append(FrequentFailureIntegration())
    fixture_client = sentry_sdk.get_client()
    client = sentry_sdk.Client(
        fixture_client.dsn,
        transport=fixture_client.transport,
        integrations=integrations,
        auto_enabling_integrations=False,
        attach_stacktrace=False,  # pytest's own stack takes long to write out
        before_send=None if request.param == "integration" else before_send,
    )
    sentry_sdk.get_global_scope().set_client(client)
    yield failures.events
    client.close()


@pytest.fixture
def clock(monkeypatch):
    """`clock(seconds)` moves the time of day on."""
    real, offset = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real() + offset[0])
    return lambda seconds: offset.__setitem__(0, offset[0] + seconds)


@pytest.fixture
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture
def sink():
    with Sink() as server:
        yield server


@pytest.fixture
def redis_server():
    with RedisServer() as server:
        yield server


UNUSED_SDKS = "anthropic", "botocore", "fastapi", "flask", "httpx2", "openai", "pymongo"


@pytest.fixture
def lean(tmp_path_factory, monkeypatch):
    """Hides large SDKs from child processes, where `sentry_sdk.init` would import them all."""
    folder = tmp_path_factory.mktemp("hidden")
    for name in UNUSED_SDKS:
        (folder / f"{name}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(folder))
