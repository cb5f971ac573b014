"""Libraries that capture an error before, or as, the job sees it."""

import socket

import pytest
from helpers import outcomes, run_python

SCRIPT = """
import logging, os, sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration
from frequent_failure import before_send, retry_on
{set_up}
sentry_sdk.init(
    os.environ["DSN"], before_send=before_send, auto_enabling_integrations=False,
    integrations=[LoggingIntegration(event_level="ERROR", level=None), *integrations],
)

@retry_on(Exception, attempts=4, wait=0)
def job():
    try:
        {work}
    except Exception as error:
        {handler}
        raise

try:
    job()
except Exception:
    pass
"""
RAISE = """raise ConnectionError('the "caf\\\\xe9" is \\\\\\\\ down')"""
OPTIONS = "api_key='k', base_url=os.environ['URL'], max_retries=0"
CASES = {
    "loguru": (
        "from loguru import logger; from sentry_sdk.integrations.loguru import LoguruIntegration\n"
        "integrations = [LoguruIntegration(event_level=40)]",
        RAISE,
        "logger.exception('failed'); logger.error('failed: {}', error)",
    ),
    "structlog": (
        "import structlog; integrations = []; p = structlog.processors\n"
        "structlog.configure([p.format_exc_info, p.JSONRenderer()],"
        " logger_factory=structlog.stdlib.LoggerFactory())",
        RAISE,
        "structlog.get_logger().error('failed', exc_info=True)",
    ),
    "openai": (
        "import openai; from sentry_sdk.integrations.openai import OpenAIIntegration\n"
        "integrations = [OpenAIIntegration()]",
        f"openai.OpenAI({OPTIONS}).chat.completions.create(model='m', messages=[])",
        "pass",
    ),
    "anthropic": (
        "import anthropic; from sentry_sdk.integrations.anthropic import AnthropicIntegration\n"
        "integrations = [AnthropicIntegration()]",
        f"anthropic.Anthropic({OPTIONS}).messages.create(model='m', max_tokens=1, messages=[])",
        "pass",
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_dead_job_makes_one_event(sink, case):
    code = SCRIPT.format(**dict(zip(("set_up", "work", "handler"), case, strict=True)))
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        result = run_python(code, DSN=sink.dsn, URL=url)
    assert (result.returncode, outcomes(sink.events)) == (0, ["gave_up"]), result.stderr
