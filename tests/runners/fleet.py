"""Real workers for one runner, on a Redis of their own, between an upstream and a sink."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import tag
from loopback import Sink, Upstream, kill, running, wait_for
from servers import RabbitServer, RedisServer, SentinelServer, SqsServer, missing

from frequent_failure._cli import main

ROOT = Path(__file__).parents[2]
APPS = Path(__file__).with_name("apps")
# `make test` puts sentry-sdk 2 here, and arq with the redis-py that it is held to.
SENTRY_2, ARQ = ROOT / ".tools/sentry2", ROOT / ".tools/arq"

# Each takes one job at a time, so that a wait which held the worker would show.
WORKERS = {
    "arq": "arq arq_app.Settings",
    "celery": "celery -A celery_app worker -c1 -Q {queue} --without-mingle --without-gossip -linfo",
    "dramatiq": "dramatiq dramatiq_app -p1 -t1 -Q {queue}",
    "huey": "huey.bin.huey_consumer huey_app.huey",
    "rq": "rq.cli worker -c rq_app --job-class rq_app.Theirs {queue}",
    "taskiq": "taskiq worker taskiq_app:broker --workers 1 --max-async-tasks 1",
}
WIDE = {
    "arq": "",
    "celery": "-c2",
    "dramatiq": "-t2",
    "huey": "-w2",
    "rq": "",
    "taskiq": "--max-async-tasks 2",
}
HASTY = {"dramatiq": "--worker-shutdown-timeout 300", "taskiq": "--wait-tasks-timeout 0.3"}
RUNNERS = list(WORKERS)
PATIENCE = float(os.environ.get("PATIENCE", 90))  # seconds


class Fleet(ExitStack):
    """`flags` are words that the apps read:

    sdk2         sentry-sdk 2, not 3        logs       logged errors become events
    integration  that, not `before_send`    early      `install` first, and the other variants
    forgotten    no `install`               old        the job `new` is not declared
    critical     listen on that queue       hurry      unknown jobs come back in a second
    impatient    and are reported after two
    rabbitmq, quorum, sqs, sentinel         that broker, with results still in Redis
    timeouts     the broker takes back a message that is held for a few seconds
    brief        a refused write is not tried again
    default      `install` has default rules          dead  and a dead queue
    topic        Celery's queue is the second that a topic exchange feeds
    stock        no `install` and no rules             watched  note each message that is run
    soon         a held job's wait is five seconds     staging  the runner's keys have a prefix
    spawn, fifo  Celery's children are spawned, or its queue on SQS is FIFO
    burst        RQ's worker stops once its queue is empty
    policies     RabbitMQ limits each queue's life, length and time to live
    preview      nothing is hidden yet
    exchange     with `topic`, the route names the exchange too
    relaunch     Celery retries a task whose process is lost
    tardy        Taskiq's jobs end while a middleware shuts down
    quiet        the only default rule is `transient`
    wide         a worker takes two jobs at a time     hasty  and does not wait for them to stop
    late         Celery acknowledges late, and requeues a task whose process is lost
    requeue      and one that runs past its time limit. Huey requeues one that is interrupted.
    unheld       the safety net holds a failure for three seconds, not ten minutes
    limited      the user may not declare our queues on RabbitMQ
    """

    def __init__(self, runner, flags, **environment):
        super().__init__()
        self.runner, self.flags, self.ids, self.logs = runner, flags, {}, []
        path = [str(APPS)] + [str(ARQ)] * (runner == "arq")
        if "sdk2" in flags:
            path += [str(SENTRY_2)]
            SENTRY_2.exists() or missing("sentry-sdk 2")
        self.redis = self.enter_context(RedisServer())
        self.broker, broker_url = self._broker()
        self.upstream, self.sink = self.enter_context(Upstream()), self.enter_context(Sink())
        self.environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(path),
            "REDIS": self.redis.url,
            "BROKER": broker_url,
            "UPSTREAM": self.upstream.url,
            "DSN": self.sink.dsn,
            "dramatiq_worker_timeout": "100",
            **({"RQ_KEY_PREFIX": "staging"} if "staging" in flags else {}),
            **environment,
        }
        self._client = self._start(
            [f"{runner}_app"], "", stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def _broker(self):
        flags = set(self.flags.split())
        if flags & {"rabbitmq", "quorum"}:
            server = RabbitServer.shared()
            kind = next((each for each in ("timeouts", "policies") if each in flags), "plain")
            return server, server.new_url(kind, "limited" if "limited" in flags else "ann")
        if "sqs" in flags:
            return (server := self.enter_context(SqsServer())), server.url
        if "sentinel" in flags:
            return self.redis, str(self.enter_context(SentinelServer(self.redis)).port)
        return self.redis, self.redis.url

    def worker(self, flags="", **environment):
        usual = "celery" if self.runner == "celery" else "default"
        usual = f"first,{usual}" if "topic" in self.flags and usual == "celery" else usual
        usual += ".fifo" * ("fifo" in self.flags)
        command = WORKERS[self.runner].format(queue="critical" if "critical" in flags else usual)
        command += f" -n worker{len(self.logs)}" * (self.runner == "celery")
        command += " -k process" * (self.runner == "huey" and "early" in self.flags)
        command += " --burst" * ("burst" in flags)
        command += " --with-scheduler" * (self.runner == "rq" and "stock" in flags)
        command += f" {WIDE[self.runner]}" * ("wide" in self.flags)
        command += f" {HASTY.get(self.runner, '')}" * ("hasty" in flags)
        return self._start(command.split(), flags, environment)

    def command(self, *words, ledger=""):
        """One of `frequent-failure`'s."""
        assert main([*words, "--ledger", self.redis.url + ledger]) == 0

    def celery(self, *words):
        """What one of Celery's commands prints."""
        command = [sys.executable, "-m", "celery", "-A", "celery_app", *words]
        environment = {**self.environment, "FLAGS": self.flags}
        result = subprocess.run(command, env=environment, cwd=APPS, capture_output=True, text=True)
        return result.stdout + result.stderr

    def hold(self):
        self.command("hold", "payments", "--for", "1h")

    def held(self):
        return self.redis.client().zcard("frequent_failure:v1:held:payments")

    def _start(self, command, flags, environment=None, **pipes):
        log = self.enter_context(tempfile.NamedTemporaryFile("w"))  # noqa: SIM115
        self.logs.append(Path(log.name))
        process = running(
            [sys.executable, "-m", *command],
            env={**self.environment, "FLAGS": f"{self.flags} {flags}", **(environment or {})},
            cwd=APPS,
            text=True,
            **{"stdout": log, "stderr": log, **pipes},
        )
        return self.enter_context(process)

    def kill_worker(self, process):
        """And see its children gone, or Redis could still hand one of them a job."""
        kill(process)
        self.settle(0.5)
        if self.runner == "rq":  # the dead scheduler's lock would last a minute
            client = self.redis.client()
            client.delete("none", *client.keys("rq:scheduler-lock:*"))

    def stop(self, process):
        process.send_signal(signal.SIGINT if self.runner == "huey" else signal.SIGTERM)

    def ask(self, *command):
        print(json.dumps(command), file=self._client.stdin, flush=True)
        answer = self._client.stdout.readline()
        assert answer, self.log()
        return json.loads(answer)

    def send(self, job, key, script="200"):
        self.ids[key] = self.ask("send", job, key, script)

    def record(self, key):
        """The runner's own record of the job, once that is final."""
        return self.until(lambda: self.ask("record", self.ids[key]))

    def runs(self, key):
        return len(self.upstream.hits.get(key, ()))

    def events(self, key=None):
        """All events, or those about the request for `key`."""
        about = lambda event: json.dumps(event.get("exception", {}).get("values", [{}])[-1])  # noqa: E731
        return [
            event
            for event in self.sink.events
            if key is None or f"/{key}?" in about(event) or f"'{key}'" in about(event)
        ]

    def outcomes(self, key=None):
        return [tag(event, "outcome") for event in self.events(key)]

    def log(self):
        return "\n".join(path.read_text() for path in self.logs)

    def until(self, condition, timeout=PATIENCE):
        return wait_for(condition, lambda: self.log()[-6000:], timeout)

    def settle(self, quiet=1.5):
        """Wait until no job has run and no event has come for a while."""
        last = None
        while last != (now := (sum(map(len, self.upstream.hits.values())), len(self.sink.events))):
            last = now
            time.sleep(quiet)


HAS_CHAINS = {"celery", "dramatiq", "huey", "rq"}
#: One with log events and one without, for the cases that need workers of their own.
TWO_SET_UPS = ["early", "sdk2 logs"]


OTHER_BROKERS = [
    *(("celery", broker) for broker in ("rabbitmq logs", "quorum sdk2 logs", "sqs logs")),
    ("dramatiq", "rabbitmq logs"),
    *(("taskiq", broker) for broker in ("rabbitmq logs", "sentinel logs")),
]


def each(set_ups, runners=RUNNERS, others=(), shared=True):
    """Cases that share a fleet, or a RabbitMQ, must share a pytest process too."""
    cases = []
    for runner, flags in [*((r, flags) for r in runners for flags in set_ups), *others]:
        name = "-".join([runner, *flags.split()])
        group = name if shared else None
        if "rabbitmq" in flags or "quorum" in flags:
            group = f"rabbitmq-{'quorum' in flags or runner == 'dramatiq'}"
        marks = [pytest.mark.xdist_group(group)] if group else []
        cases.append(pytest.param((runner, flags), id=name, marks=marks))
    return cases


def with_own_workers(set_ups=TWO_SET_UPS, runners=RUNNERS, others=()):
    cases = each(set_ups, runners, others, shared=False)
    return pytest.mark.parametrize("fleet", cases, indirect=True)
