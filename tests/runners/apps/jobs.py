"""The jobs of the contract, which each runner's app declares in its own way.

The environment says how this process is set up. See `Fleet` in `fleet.py`.
"""

import asyncio
import json
import logging
import os
import signal
import sys
import time
from contextlib import suppress
from typing import Any, NamedTuple

import redis
import requests
import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

from frequent_failure import (
    FrequentFailureError,
    Upstream,
    before_send,
    discard_on,
    http_status,
    no_default,
    not_sent,
    retry_on,
    transient,
)
from frequent_failure._safety_net import unresolved
from frequent_failure._upstreams import waits
from frequent_failure.runners import _unknown
from frequent_failure.runners._plumbing import patience, rabbitmq
from frequent_failure.sentry import FrequentFailureIntegration

REDIS, UPSTREAM = os.environ["REDIS"], os.environ["UPSTREAM"]
BROKER = os.environ["BROKER"]
FLAGS = set(os.environ["FLAGS"].split())
if "stock" in FLAGS:
    FLAGS.add("forgotten")
KEEP = {"keep_unknown": json.loads(os.environ["KEEP"])} if "KEEP" in os.environ else {}
if "dead" in FLAGS:
    KEEP["dead_queue"] = "critical"
if "default" in FLAGS:
    KEEP["default"] = [retry_on(http_status(429, 502), attempts=6, wait=0), transient]
if "quiet" in FLAGS:
    KEEP["default"] = transient
ENDLESS = 10_000

if "preview" in FLAGS:
    os.environ["FREQUENT_FAILURE_PREVIEW"] = "1"
if "hurry" in FLAGS:
    _unknown.FIRST_WAIT, _unknown.LONGEST_WAIT = 1, 1.5
if "timeouts" in FLAGS:
    rabbitmq.WaitingQueue.hop = 1.5
if "hops" in FLAGS:
    rabbitmq.WaitingQueue.hop = 3.5  # which is past the time to live in `policies`
if "soon" in FLAGS:
    waits.LONGEST_HOLD = 5
if "unheld" in FLAGS:
    unresolved.HOLD_FOR = 3
if "brief" in FLAGS:
    patience.PATIENCE = 0
if "impatient" in FLAGS:
    _unknown.REPORT_AFTER = 2


def start_sentry(*integrations):
    logs = LoggingIntegration(level=None, event_level="ERROR" if "logs" in FLAGS else None)
    hook = [FrequentFailureIntegration()] if "integration" in FLAGS else []
    sentry_sdk.init(
        os.environ["DSN"],
        integrations=[logs, *hook, *integrations],
        before_send=None if hook else before_send,
        auto_enabling_integrations=False,  # importing them all is slow
    )


def set_up(install, declare):
    """Both orders must work, and so must a second call."""
    if "early" in FLAGS and "forgotten" not in FLAGS:
        install(**KEEP)
    for name, spec in JOBS.items():
        if name != "new" or "old" not in FLAGS:
            declare(name, spec._replace(rules=[]) if "stock" in FLAGS else spec)
    if "forgotten" not in FLAGS:
        install(**KEEP)


def serve_commands(**commands):
    """Run the commands that the tests write to this process, and print each answer."""
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(commands[name](*arguments)), flush=True)


def hit(key, script="200"):
    if key.startswith(("theirs-job", "theirs-expires")):  # a hook must not meet the outage
        return
    response = requests.get(f"{UPSTREAM}/{key}?script={script}", timeout=30)
    if response.status_code == 418:
        raise KeyError("a real bug")
    response.raise_for_status()


def saw(message):
    """Each app's own hook passes on the message that its worker was given."""
    if "watched" in FLAGS:
        redis.Redis.from_url(REDIS).rpush("saw", json.dumps(message, default=repr))


def tell(job, error):
    hit(f"told-{job.args[0]}-{job.attempt}-{type(error).__name__}-{bool(job.id)}")


async def tell_async(job, error):
    tell(job, error)


def sabotage(key, script):
    """Leave Redis unable to take a write, and then fail."""
    redis.Redis.from_url(REDIS).config_set("maxmemory", 1)
    hit(key, script)


def steer(key, script):
    """Use the runner's own way to ask for a retry, once."""
    try:
        hit(key, script)
    except requests.HTTPError:
        raise CONTROL[0]() from None


def captures(key, script):
    try:
        hit(key, script)
    except requests.RequestException as error:
        logging.getLogger("app").exception("it broke")
        logging.getLogger("app").error("it broke: %s", error)
        sentry_sdk.capture_exception()
        raise


def abandon(key, script):
    try:
        retrying_helper(key, script)
    except requests.HTTPError:
        logging.getLogger("app").exception("it broke")
        if CONTROL[1:]:
            raise CONTROL[1]() from None


def has_leave(key):
    """Tell the test which process runs this job, and ask whether it may end."""
    client = redis.Redis.from_url(REDIS)
    client.hset("pids", key, os.getpid())
    return client.exists("go")


def linger(key, script):
    hit(key)
    while not has_leave(key):
        time.sleep(0.1)


async def linger_async(key, script):
    hit(key)
    while not has_leave(key):
        await asyncio.sleep(0.1)


def say(key, text):
    raise ValueError(text)


def finish(key, script):
    """It is a moment from its end when it is given leave, and no exception would stop it."""
    with suppress(BaseException):
        linger(key, script)
    hit(f"{key}-done")


def crash(key, script):
    """On each run that the script does not make fail first."""
    hit(key, script)
    os.kill(os.getpid(), signal.SIGKILL)


CONTROL = []  # each app puts its retry signal here, and then one that ends a job with no retries
helper = transient(hit)
its_own = Upstream(lambda *args: args[-2])
# Long enough for a job's third run to start in time, on a machine that is slow to fork.
briefly = Upstream("briefly", alert_after=1, hold_for=10)
upstreams_helper = transient(upstream=its_own)(hit)
retrying_helper = retry_on(attempts=2, wait=0)(hit)
discarding_helper = discard_on(http_status(404))(hit)


def use_helpers(key, script):
    discarding_helper(f"{key}-gone", "404")
    retrying_helper(key, script)


class Spec(NamedTuple):
    rules: list
    budget: int = 4
    body: Any = hit
    #: What the runner's own filter retries, if it has one.
    only: Any = None
    is_async: bool = False
    time_limit: Any = None

    def function(self, name, module, must_be_async=False, skip=0):
        # A loop cannot cancel what blocks it.
        body, awaited = self.body, self.body is linger and linger_async

        def job(*args):
            return body(*args[skip:])

        async def async_job(*args):
            if awaited:
                return await awaited(*args[skip:])
            return body(*args[skip:])

        function = async_job if must_be_async or self.is_async else job
        code = function.__code__.replace(co_name=name)  # as if it were written in the app
        function = type(function)(code, vars(module), closure=function.__closure__)
        function.__name__ = function.__qualname__ = name
        for rule in self.rules:
            function = rule(function)
        return function


JOBS = {
    "plain": Spec([]),
    "new": Spec([transient], budget=2),
    "flaky": Spec([transient]),
    "no_budget": Spec([transient], budget=1),
    "long": Spec([transient(report_after=2)], budget=4),
    "endless": Spec([transient(report_after=2)], budget=ENDLESS),
    "filtered": Spec([transient], only=requests.HTTPError),
    "filtered_wrapper": Spec([transient], only=FrequentFailureError),
    "filtered_out": Spec([transient], only=KeyError),
    "policy_small": Spec([retry_on(attempts=3, wait=0, on_give_up=tell)], budget=1),
    "policy_large": Spec([retry_on(attempts=3, wait=0, on_give_up=tell_async)], 9, only=Exception),
    "policy_async": Spec([retry_on(attempts=3, wait=0, on_give_up=tell_async)], is_async=True),
    "stacked": Spec([retry_on(http_status(429), attempts=9, wait=0), transient], budget=3),
    "waits": Spec([retry_on(wait=3, jitter=0)]),
    "slow": Spec([retry_on(attempts=3, wait=0)]),
    "patient": Spec([retry_on(wait=0)]),
    "routed": Spec([retry_on(wait=0.5, queue="critical")]),
    "discards": Spec([discard_on(http_status(404), on_discard=tell)], only=Exception),
    "steers": Spec([discard_on(Exception)], body=steer),
    "helped": Spec([], body=lambda key, script: helper(key, script)),
    "helped_with_a_rule": Spec([transient], body=lambda key, script: helper(key, script)),
    "helped_once": Spec([no_default], 1, body=lambda key, script: upstreams_helper(key, script)),
    "one_attempt": Spec([retry_on(attempts=1, upstream=its_own)]),
    "one_run": Spec([transient(upstream=its_own)], budget=1),
    "two_runs": Spec([transient(upstream=its_own)], budget=2),
    "retries_itself": Spec([], only=requests.HTTPError),
    "charges": Spec([retry_on(not_sent, wait=0)], budget=1),
    "asks_once": Spec([transient], budget=1, body=steer),
    "asks_itself": Spec([], body=steer),
    "helper_gives_up": Spec([retry_on(attempts=3, wait=0)], body=use_helpers),
    "captures": Spec([transient], body=captures),
    "abandons": Spec([transient], budget=1, body=abandon),
    "lingers": Spec([transient], budget=2, body=linger),
    "lingers_once": Spec([transient], budget=1, body=linger),
    "lingers_bare": Spec([], budget=1, body=linger),
    "finishes": Spec([transient], budget=1, body=finish),
    "exits": Spec([transient], budget=2, body=lambda key, script: (hit(key), sys.exit(3))),
    "crashes_for_ever": Spec([transient(report_after=3)], budget=ENDLESS, body=crash),
    "says": Spec([], budget=1, body=say),
    "discards_once": Spec([discard_on(http_status(404))], budget=1),
    "hangs": Spec([transient], budget=2, body=linger, time_limit=1),
    "crashes": Spec([transient], budget=2, body=crash),
    "crashes_on_policy": Spec([retry_on(attempts=3, wait=0)], budget=1, body=crash),
    "crashes_bare": Spec([], budget=1, body=crash),
    "depends": Spec(
        [retry_on(attempts=3, wait=1.5, upstream=Upstream("payments", alert_after=2))], budget=1
    ),
    "depends_quietly": Spec([retry_on(upstream="payments")]),
    "depends_briefly": Spec([retry_on(attempts=2, wait=0, upstream=briefly)]),
    "left_out": Spec([no_default], budget=1),
    "plain_once": Spec([], budget=1, body=captures),
    "sabotaged": Spec([retry_on(wait=1)], body=sabotage),
}
