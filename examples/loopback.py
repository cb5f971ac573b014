"""The stage for the examples and tests: a flaky upstream, a fake Sentry, and child processes."""

import gzip
import json
import os
import signal
import socket
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what="", timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out: {what() if callable(what) else what}"
        time.sleep(0.05)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, **options):
    """A silent child process, which ends with the block, and its own children with it."""
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **{**silent, **options}) as process:
        try:
            yield process
        finally:
            kill(process)


def kill(process):
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, headers = server.answer(self)
                if status is not None:
                    self.send_response(status)
                    for name, value in {**headers, "Content-Length": "0"}.items():
                        self.send_header(name, value)
                    self.end_headers()

            do_POST = do_GET

            def log_message(self, *args):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        """A client that is killed in mid-request is no news."""

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()


class Upstream(_Server):
    """`/name?script=503,drop,200` answers each request for `name` with the next step, and then
    repeats the last. `drop` hangs up, and `429:2` adds `Retry-After: 2`. While it `is_down`, it
    answers 503."""

    is_down, refused = False, 0

    def __init__(self):
        self.hits = defaultdict(list)  # name -> the time of each request
        super().__init__()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def answer(self, request):
        url = urlsplit(request.path)
        if self.is_down:
            self.refused += 1
            return 503, {}
        hits = self.hits[url.path.lstrip("/")]
        hits.append(time.time())
        script = parse_qs(url.query).get("script", ["200"])[0].split(",")
        status, _, retry_after = script[min(len(hits), len(script)) - 1].partition(":")
        headers = {"Retry-After": retry_after} if retry_after else {}
        return (None if status == "drop" else int(status)), headers


class Sink(_Server):
    """Keeps the error events and cron check-ins that the SDK posts to `dsn`."""

    def __init__(self):
        self.events, self.check_ins = [], []
        super().__init__()
        self.dsn = f"http://key@127.0.0.1:{self.server_port}/1"

    def answer(self, request):
        body = request.rfile.read(int(request.headers["Content-Length"]))
        encoding = request.headers.get("Content-Encoding")
        if encoding == "gzip":
            body = gzip.decompress(body)
        elif encoding == "br":  # the SDK chooses this wherever brotli is installed
            import brotli

            body = brotli.decompress(body)
        _, *items = body.splitlines()
        for header, payload in zip(items[::2], items[1::2], strict=False):
            kept = {"event": self.events, "check_in": self.check_ins}
            kept.get(json.loads(header)["type"], []).append(json.loads(payload))
        return 200, {}
