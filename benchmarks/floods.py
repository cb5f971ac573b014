"""Ledgers, the report, and memory, under a great many failures."""

import contextlib
import io
import json
import logging
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import sentry_sdk
from loopback import Sink
from servers import RedisServer
from timing import race, show

from frequent_failure import before_send, configure, retry_on, transient
from frequent_failure._cli import main
from frequent_failure._ledger import open_ledger
from frequent_failure._ledger.ledger import Tally


@retry_on(attempts=1)
def dead_job(number=0):
    raise ConnectionError(f"customer {number}")


@transient
def abandoned_job(number):
    raise ConnectionError(f"customer {number}")


def die(number=0):
    with contextlib.suppress(ConnectionError):
        dead_job(number)


def abandon(number):
    try:
        abandoned_job(number)
    except Exception as error:
        before_send({}, {"exc_info": (type(error), error, error.__traceback__)})


@contextlib.contextmanager
def shared_ledgers():
    logging.disable()
    with RedisServer() as redis, tempfile.TemporaryDirectory() as folder:
        yield {"SQLite": f"sqlite:///{folder}/db", "Redis": redis.url}
    logging.disable(logging.NOTSET)
    configure()


def report(url, *options):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        main(["report", "--ledger", url, *options])
    return out.getvalue()


def ledgers():
    with shared_ledgers() as urls:
        for name, url in {"memory": None, **urls}.items():
            configure(ledger=url)
            show(f"a dead job in a flood, {name} ledger", race({name: die})[name])
        for name, url in urls.items():
            ledger, now = open_ledger(url), time.time()
            for number in range(9999):
                ledger.add(Tally(f"job{number}", "Flaky", 1, 1, 0, 1, now, now, "x" * 80))
            for options in (), ("--json",):
                started = time.perf_counter()
                report(url, *options)
                took = (time.perf_counter() - started) * 1000
                show(f"report {' '.join(options)} at 10,000 rows, {name}", took, unit="ms")


def grow(fail, count, dsn=None, url=None):
    """By how many MB the resident memory of a new process grows, after its first tenth."""
    logging.disable()
    sentry_sdk.init(dsn, before_send=before_send, default_integrations=False)
    configure(ledger=url)
    sizes = []
    for number in range(count):
        fail(number)
        if number in (count // 10, count - 1):
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            sizes.append(pages * resource.getpagesize() / 2**20)
    sentry_sdk.flush(30)
    return sizes[1] - sizes[0]


def resident(fail, count, **options):
    with multiprocessing.get_context("spawn").Pool(4, maxtasksperchild=1) as pool:
        return max(
            pool.starmap(grow, [(fail, count, *options.values())] * (4 if options else 1), 1)
        )


def soak():
    with shared_ledgers() as urls:
        for name, url in urls.items():
            with Sink() as sink:
                grown = resident(die, 25_000, dsn=sink.dsn, url=url)
            [row] = json.loads(report(url, "--json"))
            assert (row["gave_up"], len(sink.events) <= 20) == (100_000, True), row
            work = f"growth, 100,000 dead jobs, {name}: {len(sink.events)} events"
            show(work, grown, unit="MB")
    for fail in die, abandon:
        show(f"growth, a million failures that {fail.__name__}", resident(fail, 10**6), unit="MB")
