"""What `not_sent` must say of each row of the fault table."""

from frequent_failure import not_sent

#: The server read the request, and answered that it would not act on it.
TURNED_AWAY = {
    *(
        "HTTP 429",
        "403 for a rate limit",
        "403 with 0 calls left",
        "403 with only a reset",
        "flood wait",
        "503 SlowDown",
    ),
    *("ThrottlingException", "ProvisionedThroughputExceededException", "RESOURCE_EXHAUSTED"),
    "transaction cancelled by ThrottlingError",
    *(f"{code} at {step}" for code in (421, 450) for step in ("greeting", "MAIL", "RCPT", "DATA")),
}
NEVER_LEFT = {
    *("refused", "refused at two addresses", "unreachable", "DNS failure", "connect timeout"),
    *("EOF in the handshake", "proxy down", "proxy 503", "pool exhausted", "no greeting"),
    *("starting", "sentinel down", "no socket yet", "no host takes writes yet", "slow login"),
    *("out of connections", "out of connections, for a role named like a password"),
    *("out of the user's connections", "offline for maintenance", "user named like a TLS fault"),
    *("1040 Too many connections", "1053 Server shutdown in progress"),
    *("1290  with the --read-only option", "reset before its greeting", "reset after its greeting"),
}
#: A client that greets its server first meets these before it sends the request.
EITHER = {"reset", "closed with no reply", "read timeout", "shutting down"}


def cannot_tell(case):
    """It never left, but the error does not show that."""
    has_tried_twice = case.client in ("urllib3", "requests with Retry")
    return (
        case.client == "confluent_kafka"
        or (case.client.startswith("grpc") and case.fault == "connect timeout")
        or (has_tried_twice and case.fault in ("EOF in the handshake", "proxy down", "proxy 503"))
    )


def check_not_sent(case, error, arrived):
    matches = not_sent.matches(error)
    assert not (matches and arrived) or case.fault in TURNED_AWAY
    if case.fault not in EITHER:
        expected = case.fault in TURNED_AWAY | NEVER_LEFT and not cannot_tell(case)
        assert matches is expected, repr(error)
    elif case.client == "requests":  # or `arrived` might count nothing
        assert arrived == 1
