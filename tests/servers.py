"""Real servers on free loopback ports, started and stopped by the tests."""

import atexit
import functools
import getpass
import glob
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import ClassVar

import pytest
from loopback import free_port, is_listening, wait_for
from tenacity import retry, retry_if_exception_type, stop_after_attempt


def missing(what):
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is missing, and CI may not skip")
    pytest.skip(f"{what} is missing: `make test` installs it where it can")


class DidNotStart(AssertionError):
    pass


# Another process may take a free port before the server does.
on_any_free_port = retry(
    retry=retry_if_exception_type(DidNotStart), stop=stop_after_attempt(4), reraise=True
)


class _Process:
    @classmethod
    @functools.cache
    def shared(cls, *options):
        """One for this process, for a server that is slow to start."""
        atexit.register((server := cls(*options)).__exit__)
        return server

    def _start(self, command, **options):
        self.process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
        )
        wait_for(lambda: self.process.poll() is not None or is_listening(self.port), command)
        if self.process.poll() is not None:
            raise DidNotStart(command)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)


class RedisServer(_Process):
    @on_any_free_port
    def __init__(self, *options, folder=None):
        program = shutil.which("redis-server") or missing("redis-server")
        self.port, self.folder = free_port(), folder or tempfile.mkdtemp()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        listen = ["--bind", "127.0.0.1", "--port", str(self.port)]
        self._start([program, *listen, "--save", "", "--dir", self.folder, *options])

    def restart(self, pause):
        self.client().shutdown(save=True)
        self.process.wait()
        time.sleep(pause)
        self._start(self.process.args)

    def client(self, **options):
        import redis

        return redis.Redis.from_url(self.url, **options)


class SentinelServer(RedisServer):
    """Watches `master`, under the name `main`."""

    @on_any_free_port
    def __init__(self, master):
        self.port, self.folder = free_port(), tempfile.mkdtemp()
        settings = Path(self.folder, "sentinel.conf")
        settings.write_text(
            f"bind 127.0.0.1\nport {self.port}\nsentinel monitor main 127.0.0.1 {master.port} 1\n"
        )
        self._start([shutil.which("redis-server"), settings, "--sentinel"], cwd=self.folder)


class SqsServer(_Process):
    @on_any_free_port
    def __init__(self):
        self.port, self.folder = free_port(), tempfile.mkdtemp()
        self.url = f"sqs://dummy:dummy@127.0.0.1:{self.port}"
        self._start([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)])


class RabbitServer(_Process):
    """Each user of a shared one takes a virtual host."""

    HOSTS = 32
    POLICIES: ClassVar = {
        "plain": {},
        "timeouts": {"consumer-timeout": 4000},
        "policies": {
            "expires": 4000,
            "max-length": 5,
            "message-ttl": 3000,
            "dead-letter-routing-key": "elsewhere",
        },
    }

    @on_any_free_port
    def __init__(self):
        debian = glob.glob("/usr/lib/rabbitmq/bin/rabbitmq-server")  # which runs as any user
        program = (debian or [shutil.which("rabbitmq-server")])[0] or missing("RabbitMQ")
        self.port, self.folder, self._taken = free_port(), tempfile.mkdtemp(), Counter()
        folder, epmd_port = Path(self.folder), str(free_port())
        (folder / "definitions.json").write_text(json.dumps(self._definitions()))
        (folder / "plugins").write_text("[].")
        hurry = "{channel_tick_interval, 500}, {dead_letter_worker_publisher_confirm_timeout, 2000}"
        (folder / "advanced.config").write_text(f"[{{rabbit, [{hurry}]}}].")
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            "distribution.listener.interface = 127.0.0.1\n"
            f"load_definitions = {folder}/definitions.json\n"
        )
        self._environment = {
            **os.environ,
            "HOME": self.folder,
            "ERL_EPMD_PORT": epmd_port,
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": f"{folder}/advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/plugins",
            "RABBITMQ_MNESIA_BASE": f"{folder}/data",
            "RABBITMQ_LOG_BASE": f"{folder}/log",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
        }
        self._epmd = subprocess.Popen(["epmd", "-address", "127.0.0.1", "-port", epmd_port])
        self._start([program], env=self._environment, start_new_session=True)

    def _definitions(self):
        hosts = [f"{kind}{n}" for kind in self.POLICIES for n in range(self.HOSTS)]
        anything = dict.fromkeys(("configure", "write", "read"), ".*")
        not_ours = {**anything, "configure": "^(?!frequent_failure)"}
        return {
            "users": [{"name": n, "password": "secret", "tags": ""} for n in ("ann", "limited")],
            "vhosts": [{"name": host} for host in hosts],
            "permissions": [
                {"user": user, "vhost": host, **rights}
                for user, rights in (("ann", anything), ("limited", not_ours))
                for host in hosts
            ],
            "policies": [
                {"name": "p", "vhost": host, "pattern": "", "apply-to": "queues", "definition": p}
                for host in hosts
                if (p := self.POLICIES[host.rstrip("0123456789")])
            ],
        }

    def new_url(self, kind="plain", user="ann"):
        self._taken[kind] += 1
        assert self._taken[kind] <= self.HOSTS
        return f"amqp://{user}:secret@127.0.0.1:{self.port}/{kind}{self._taken[kind] - 1}"

    def limit_memory(self, share):
        """Past that share of the machine's, the broker blocks every publisher."""
        program = str(Path(self.process.args[0]).with_name("rabbitmqctl"))
        command = [program, "set_vm_memory_high_watermark", f"{share:f}"]
        subprocess.run(command, env=self._environment, check=True, capture_output=True)

    def restart(self, pause):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        time.sleep(pause)
        self._start(self.process.args, env=self._environment, start_new_session=True)

    def stop(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self._epmd.kill()
        self.process.wait()
        self._epmd.wait()


class PostgresServer(_Process):
    """Its superuser is `postgres`, with the password `secret`."""

    @on_any_free_port
    def __init__(self, *options):
        debian = glob.glob("/usr/lib/postgresql/*/bin/initdb")
        initdb = max(debian, default=None) or shutil.which("initdb") or missing("PostgreSQL")
        self.port, self.folder = free_port(), tempfile.mkdtemp()
        owner = []
        with open(f"{self.folder}/password", "w") as file:
            file.write("secret")
        if os.geteuid() == 0:  # it refuses to run as root
            # Not `Popen(user=...)`, which forks, and gRPC's threads do not survive that.
            owner = ["setpriv", "--reuid=nobody"]
            shutil.chown(self.folder, "nobody")
        create = [initdb, "data", "-NU", "postgres", "-A", "scram-sha-256", "--pwfile=password"]
        create += ["--locale=C", "--encoding=UTF8"]
        subprocess.run([*owner, *create], check=True, capture_output=True, cwd=self.folder)
        listen = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        postgres = os.path.join(os.path.dirname(initdb), "postgres")
        self._start([*owner, postgres, "-D", "data", *listen, *options], cwd=self.folder)
        ready = [os.path.join(os.path.dirname(initdb), "pg_isready"), "-q", *listen[:4]]
        wait_for(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL")

    def stop(self):
        self.process.send_signal(3)  # an immediate shutdown, children and all
        self.process.wait()


class MysqlServer(_Process):
    """`ann` may use the table `shop.orders`, and `one` may have one connection."""

    @on_any_free_port
    def __init__(self):
        self.port, self.folder = free_port(), tempfile.mkdtemp()
        program = [shutil.which("mysqld") or missing("MySQL"), "--no-defaults"]
        program += [f"--datadir={self.folder}/data", f"--user={getpass.getuser()}"]
        subprocess.run([*program, "--initialize-insecure"], check=True, capture_output=True)
        listen = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/s"]
        limits = ["--mysqlx=OFF", "--secure-file-priv=NULL"]
        self._start([*program, *listen, *limits])
        with self.connect() as connection:
            for statement in (
                "CREATE DATABASE shop",
                "CREATE TABLE shop.orders (id int PRIMARY KEY)",
                "INSERT INTO shop.orders VALUES (1), (2)",
                "CREATE USER ann IDENTIFIED BY 'secret'",
                "CREATE USER one IDENTIFIED BY 'secret' WITH MAX_USER_CONNECTIONS 1",
                "GRANT SELECT, INSERT, UPDATE, FILE ON *.* TO ann",
            ):
                connection.cursor().execute(statement)

    def connect(self):
        import pymysql

        return pymysql.connect(host="127.0.0.1", port=self.port, user="root", autocommit=True)


class MongoServer(_Process):
    """A replica set of one node, with a document in `shop.orders`."""

    @on_any_free_port
    def __init__(self):
        import pymongo

        program = shutil.which("mongod") or missing("MongoDB")
        self.port, self.folder = free_port(), tempfile.mkdtemp()
        listen = ["--bind_ip=127.0.0.1", f"--port={self.port}", "--nounixsocket"]
        options = ["--replSet=main", "--setParameter=enableTestCommands=1"]
        self._start([program, f"--dbpath={self.folder}", *listen, *options])
        with pymongo.MongoClient("127.0.0.1", self.port, directConnection=True) as client:
            client.admin.command("replSetInitiate")
            wait_for(lambda: client.admin.command("hello")["isWritablePrimary"], "MongoDB")
            client.shop.orders.insert_one({"_id": 1})


class KafkaServer(_Process):
    """librdkafka's mock cluster, which speaks the real protocol."""

    def __init__(self):
        program = """if True:
            import confluent_kafka, signal
            owner = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
            print(owner.list_topics(timeout=10).brokers[1].port, flush=True)
            signal.pause()
        """
        self.process = subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE)
        with self.process.stdout as output:
            self.port, self.folder = int(output.readline()), tempfile.mkdtemp()
