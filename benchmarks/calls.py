"""What one call costs, whether it succeeds or fails."""

import asyncio
import compileall
import functools
import inspect
import logging
import os
import subprocess
import sys

import backoff
import requests
import sentry_sdk
import stamina
import tenacity
from faults import CASES
from sentry_sdk.transport import Transport
from timing import race, show
from wire import Wire

from frequent_failure import before_send, discard_on, network, retry_on, transient
from frequent_failure.sentry import FrequentFailureIntegration


class Transient(Exception):
    pass


def by_hand(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        try:
            return function(*args, **kwargs)
        except requests.ConnectionError as error:
            raise Transient from error

    return wrapper


def drop_by_hand(event, hint):
    return None if isinstance(hint["exc_info"][1], Transient) else event


class Nowhere(Transport):
    def capture_envelope(self, envelope):
        assert envelope.get_event() is None, "a filter let an event through"


def hiding():
    """A real refusal is made once, and raised again with its own chain and frames."""
    with Wire() as wire:
        try:
            requests.get(f"http://127.0.0.1:{wire.refusing()}/pictures?user=1")
        except requests.ConnectionError as caught:
            error, frames = caught, caught.__traceback__.tb_next

    def job(depth):
        if depth:
            return job(depth - 1)
        vars(error).pop("_handled_by_sentry", None)  # as a new exception would be
        raise error.with_traceback(frames)

    def rival(function, depth, **options):
        client = sentry_sdk.Client(
            "http://k@localhost/1", transport=Nowhere, auto_enabling_integrations=False, **options
        )

        def run():
            try:
                function(depth)
            except Exception:
                sentry_sdk.capture_exception()

        return lambda: sentry_sdk.get_global_scope().set_client(client), run

    # Our log line is written, and counts against us.
    logging.getLogger("frequent_failure").addHandler(logging.FileHandler(os.devnull))
    ours = transient(report_after=None)(job)
    for stack, depth in ("shallow", 0), ("40 frames deeper", 40):
        took = race(
            {
                "hook": rival(ours, depth, before_send=before_send),
                "by hand": rival(by_hand(job), depth, before_send=drop_by_hand),
                "integration": rival(ours, depth, integrations=[FrequentFailureIntegration()]),
                "ignore": rival(job, depth, ignore_errors=[requests.ConnectionError]),
            }
        )
        show(f"hide with before_send, {stack}", took["hook"], "by hand", took["by hand"])
        work = f"hide with the integration, {stack}"
        show(work, took["integration"], "ignore_errors", took["ignore"])
    sentry_sdk.get_global_scope().set_client(None)


def success():
    def job(user_id, fresh=False):
        return user_id

    async def async_job(user_id, fresh=False):
        return user_id

    rivals = {
        "transient": transient,
        "retry_on": retry_on,
        "three rules": lambda f: retry_on(OSError)(discard_on(KeyError)(transient(f))),
        "backoff": backoff.on_exception(backoff.expo, OSError, max_tries=5),
        "stamina": stamina.retry(on=OSError, attempts=5),
        "tenacity": tenacity.retry(stop=tenacity.stop_after_attempt(5)),
    }

    def many(function):
        def run():
            for _ in range(200):
                function(1, fresh=True)

        return run

    def many_async(function):
        async def run():
            for _ in range(200):
                await function(1, fresh=True)

        return lambda: loop.run_until_complete(run())

    def bare_async(function):
        async def wrapper(*args, **kwargs):
            try:
                return await function(*args, **kwargs)
            except OSError as error:
                raise Transient from error

        return wrapper

    loop = asyncio.new_event_loop()
    for kind, function, repeat, bare in (
        ("call", job, many, by_hand),
        ("await", async_job, many_async, bare_async),
    ):
        runs = {name: repeat(rule(function)) for name, rule in {**rivals, "bare": bare}.items()}
        took = {name: each / 200 for name, each in race(runs).items()}
        best = min(("backoff", "stamina", "tenacity"), key=took.get)
        show(f"successful {kind} through transient", took["transient"], "try/except", took["bare"])
        for ours in ("retry_on", "three rules"):
            show(f"successful {kind} through {ours}", took[ours], best, took[best])


def retrying():
    def fails_twice():
        runs.append(None)
        if len(runs) % 3:
            raise ConnectionError

    runs = []
    logging.disable()  # for all, since each logs differently
    stamina.instrumentation.set_on_retry_hooks([])
    took = race(
        {
            "ours": retry_on(wait=0)(fails_twice),
            "backoff": backoff.on_exception(backoff.constant, OSError, interval=0)(fails_twice),
            "stamina": stamina.retry(on=OSError, wait_max=0)(fails_twice),
            "tenacity": tenacity.retry(fails_twice),
        }
    )
    logging.disable(logging.NOTSET)
    for peer in ("backoff", "stamina", "tenacity"):
        show("two retries in process, with no wait", took["ours"], peer, took[peer])


def matching():
    errors = {case.client: case.error() for case in CASES if case.fault == "refused"}
    took = race({name: functools.partial(network.matches, e) for name, e in errors.items()}, 0.005)
    for name, each in took.items():
        show(f"network, on a refusal through {name}", each)


def importing():
    def start(code):
        return lambda: subprocess.run([sys.executable, "-c", code], check=True)

    compileall.compile_dir(os.path.dirname(inspect.getfile(transient)), quiet=1)  # as pip does
    names = ("frequent_failure", "backoff", "stamina", "tenacity")
    took = race({name: start(f"import {name}") for name in ("sys", *names)})
    ours, *peers = ((took[name] - took["sys"]) / 1000 for name in names)
    theirs, best = min(zip(peers, names[1:], strict=True))
    show("import", ours, best, theirs, "ms")
