"""Loopback servers that misbehave in one way each."""

import re
import select
import socket
import ssl
import struct
import tempfile
import threading
from contextlib import ExitStack, suppress
from datetime import datetime

import trustme

REQUEST = re.compile(rb"^(GET|POST|PUT|DELETE) /|^hello|SELECT 1|\r\n[GS]ET\r\n|/test/Call")


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def listen_out(connection):
    """Keep the line open until the client leaves."""
    while connection.recv(65536):
        pass


def reply(data, then=None):
    """Read a request, send `data`, and hang up."""

    def behave(connection):
        connection.recv(65536)
        connection.sendall(data)
        if then:
            then(connection)

    return behave


class Relay:
    """Passes bytes to a real server and back, and drops the line after `limit` from the server."""

    def __init__(self, port, limit=None, then=None):
        self.port, self.limit, self.then, self.most = port, limit, then, 0

    def __call__(self, client):
        passed = 0
        with socket.create_connection(("127.0.0.1", self.port)) as server:
            while passed != self.limit:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                if source is server:
                    data = data[: self.limit and self.limit - passed]
                    passed += len(data)
                    self.most = max(self.most, passed)
                (client if source is server else server).sendall(data)
        if self.then:
            self.then(client)


def http(status=200, body=b"{}", **headers):
    headers = {"Content-Length": len(body), "Connection": "close", **headers}
    lines = "".join(f"{k.replace('_', '-')}: {v}\r\n" for k, v in headers.items() if v is not None)
    return f"HTTP/1.1 {status} Status\r\n{lines}\r\n".encode() + body


class Recorded(socket.socket):
    def recv(self, size):
        self.heard.append(data := super().recv(size))
        return data


class Wire(ExitStack):
    def __init__(self):
        super().__init__()
        #: All that its servers have read. Over TLS, that is once it is decrypted.
        self.heard = []
        self.folder = self.enter_context(tempfile.TemporaryDirectory())
        self.authority = trustme.CA()
        self.ca_file = f"{self.folder}/ca.pem"
        self.authority.cert_pem.write_to_path(self.ca_file)

    def trust(self):
        return ssl.create_default_context(cafile=self.ca_file)

    def certificate(self, fault=None):
        authority = trustme.CA() if fault == "untrusted certificate" else self.authority
        host = "other.invalid" if fault == "wrong-host certificate" else "127.0.0.1"
        dates = {}
        if fault == "expired certificate":
            dates = {"not_before": datetime(2020, 1, 1), "not_after": datetime(2020, 2, 1)}
        return authority.issue_cert(host, **dates)

    def refusing(self):
        listener = self.enter_context(socket.socket())
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]

    def backlogged(self):
        """A port whose queue is full, so that a connection times out."""
        listener = self.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        for _ in range(3):
            filler = self.enter_context(socket.socket())
            filler.setblocking(False)
            filler.connect_ex(listener.getsockname())
        return listener.getsockname()[1]

    def requests(self):
        """How many have arrived whole enough to act on, whichever client sent them."""
        return sum(bool(REQUEST.search(data)) for data in self.heard)

    def serve(self, behave):
        listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.callback(listener.shutdown, socket.SHUT_RDWR)

        def handle(accepted):
            connection = Recorded(fileno=accepted.detach())
            connection.heard = self.heard
            with suppress(OSError), connection:
                connection.settimeout(10)
                behave(connection)

        def accept():
            with suppress(OSError):
                while True:
                    threading.Thread(target=handle, args=listener.accept()[:1], daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return listener.getsockname()[1]

    def serve_tls(self, fault):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.set_alpn_protocols(["http/1.1", "h2"])
        self.certificate(fault).configure_cert(context)
        if fault == "missing client certificate":
            context.verify_mode = ssl.CERT_REQUIRED
            self.authority.configure_trust(context)

        def behave(connection):
            # The line stays open afterwards, or a reset could overtake the TLS alert.
            with suppress(OSError), context.wrap_socket(connection.dup(), server_side=True) as tls:
                self.heard.append(tls.recv(65536))
                tls.sendall(http())
            listen_out(connection)

        return self.serve(behave)
