"""A real server's line drops, at seeded places from its first byte to its last."""

import os
import random
import re

import pytest
import ssh
from clients import CLIENTS, Target
from drivers import MYSQL
from helpers import call
from server_faults import EVERY_SERVER
from servers import MongoServer, MysqlServer, PostgresServer, RabbitServer, RedisServer
from wire import Relay, Wire, reset

from frequent_failure import network

PLACES = int(os.environ.get("PLACES", 40 if EVERY_SERVER else 6))
POSTGRES = "psycopg", "psycopg2", "asyncpg", "sqlalchemy", "sqlalchemy asyncpg", "django"
# Permanent faults raise these too, so they are reported. The docs list them among the limits.
AMBIGUOUS = re.compile(
    "saw EOF|No existing session|EOF during negotiation|Channel closed|Socket is closed"
    "|ProbableAuthenticationError|ProbableAccessDeniedError"
)
PORTS = {
    "paramiko": lambda wire: wire.serve(ssh.server),
    **dict.fromkeys(("redis", "redis async"), lambda wire: RedisServer.shared().port),
    **dict.fromkeys(POSTGRES, lambda wire: PostgresServer.shared().port),
}
if EVERY_SERVER:
    PORTS |= dict.fromkeys(sorted(MYSQL.keys() & CLIENTS), lambda wire: MysqlServer.shared().port)
    PORTS["pymongo"] = lambda wire: MongoServer.shared().port
    PORTS |= dict.fromkeys(("pika", "aio_pika"), lambda wire: RabbitServer.shared().port)


@pytest.mark.xdist_group("drops")
@pytest.mark.parametrize("client", PORTS)
def test_a_line_that_drops_at_any_point_is_transient(client):
    use, errors = CLIENTS[client][0], []
    with Wire() as wire:
        port = PORTS[client](wire)
        call(use, Target(wire, wire.serve(whole := Relay(port))))
        for number, limit in enumerate(random.Random(0).sample(range(whole.most), PLACES)):
            relay = Relay(port, limit, reset if number % 2 else None)
            try:
                call(use, Target(wire, wire.serve(relay)))
            except Exception as error:
                errors.append(error)
    assert len(errors) > PLACES / 2  # a client may not need the last bytes
    missed = [repr(error) for error in errors if not network.matches(error)]
    assert [text for text in missed if not AMBIGUOUS.search(text)] == []
