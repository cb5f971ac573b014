"""paramiko as a job uses it, and a server for it."""

import io
import select
import socket
import threading
import time

import paramiko
from clients import Target
from wire import reset

KEY = paramiko.ECDSAKey.generate()
EVERY_CIPHER = {"ciphers": paramiko.Transport._preferred_ciphers}


def use_paramiko(to, password="secret", path="file", trusting=True, closes=False, **options):
    with paramiko.SSHClient() as client:
        if trusting:
            client.set_missing_host_key_policy(paramiko.MissingHostKeyPolicy())
        options |= {"look_for_keys": False, "allow_agent": False, "banner_timeout": to.timeout}
        client.connect(to.host, to.port, "ann", password, timeout=to.timeout, **options)
        sftp = client.open_sftp()
        if closes:
            client.close()
        sftp.putfo(io.BytesIO(bytes(300_000)), path, confirm=False)


class Login(paramiko.ServerInterface):
    def __init__(self, transport):
        self.transport = transport

    def check_auth_publickey(self, username, key):
        """As OpenSSH does with a client that has tried too many."""
        self.transport.auth_handler._disconnect_no_more_auth()
        return paramiko.AUTH_FAILED

    def check_auth_password(self, username, password):
        time.sleep(password == "slow")
        return paramiko.AUTH_SUCCESSFUL if password == "secret" else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED


class Files(paramiko.SFTPServerInterface):
    def open(self, path, flags, attributes):
        handle = paramiko.SFTPHandle(flags)
        handle.writefile = io.BytesIO()
        return handle if path == "file" else paramiko.SFTP_NO_SUCH_FILE


def server(connection, sftp=True):
    with paramiko.Transport(connection) as transport:
        transport.add_server_key(KEY)
        if sftp:
            transport.set_subsystem_handler("sftp", paramiko.SFTPServer, Files)
        transport.start_server(threading.Event(), Login(transport))
        transport.join(10)


def reset_before_the_greeting(wire, use):
    """The line is dead by the time paramiko first writes to it, which is otherwise a race."""
    listener = wire.enter_context(socket.create_server(("127.0.0.1", 0)))
    line = wire.enter_context(socket.create_connection(listener.getsockname()))
    with listener.accept()[0] as connection:
        reset(connection)
    select.select([line], [], [], 10)
    use(Target(wire, listener.getsockname()[1]), sock=line)
