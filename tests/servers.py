"""Real servers on free loopback ports, started and stopped by the tests."""

import glob
import os
import shutil
import subprocess
import tempfile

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
    def _start(self, command, **options):
        self.process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
        )
        wait_for(lambda: self.process.poll() is not None or is_listening(self.port), command)
        if self.process.poll() is not None:
            raise DidNotStart(command)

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

    def client(self):
        import redis

        return redis.Redis.from_url(self.url)

    def stop(self):
        self.process.kill()
        self.process.wait()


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
