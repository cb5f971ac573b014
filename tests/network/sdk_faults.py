"""The fault table's rows for vendors' SDKs."""

import json

from clients import CLIENTS, Target
from drivers import DRIVERS
from faults import (
    CASES,
    PERMANENT,
    SHORT,
    TRANSIENT,
    Case,
    bad_tls,
    no_name,
    patched,
    served,
)
from sdks import GOOGLE_AUTH, SDKS
from wire import http, listen_out, reply, reset

for name, use in {**SDKS, **GOOGLE_AUTH, **DRIVERS}.items():
    CLIENTS[name] = use, *(CLIENTS["sqlalchemy"][1:] if "sqlalchemy" in name else ((), ()))


def add(fault, transient, clients, make):
    CASES.extend(Case(c, fault, transient, make) for c in sorted(clients) if c in CLIENTS)


def answering(status, message="no", code="error", **headers):
    error = {"message": message, "code": code, "type": "error", "errors": [{"reason": code}]}
    body = json.dumps(
        {"ok": False, "message": message, "description": message, "error": error}
    ).encode()
    return served(reply(http(status, body, Content_Type="application/json", **headers), listen_out))


EVERY_SDK = {*SDKS, *GOOGLE_AUTH}
add("refused", TRANSIENT, EVERY_SDK, lambda wire, use: use(Target(wire, wire.refusing())))
add("reset", TRANSIENT, EVERY_SDK, served(reply(b"", reset)))
add("read timeout", TRANSIENT, EVERY_SDK, served(listen_out, timeout=SHORT))
add("DNS failure", TRANSIENT, EVERY_SDK, patched("socket.getaddrinfo", no_name, "localhost"))
add("untrusted certificate", PERMANENT, EVERY_SDK, lambda *a: bad_tls("untrusted certificate", *a))
for status in (429, 500, 503):
    add(f"HTTP {status}", TRANSIENT, SDKS, answering(status, Retry_After=7))
for status in (400, 401, 403, 404):
    add(
        f"HTTP {status}",
        PERMANENT,
        set(SDKS) - ({"google.cloud"} if status == 401 else set()),
        answering(status),
    )
add(
    "403 for a rate limit",
    TRANSIENT,
    SDKS,
    answering(403, "API rate limit exceeded", "rateLimitExceeded"),
)
add(
    "429 for spent credit",
    PERMANENT,
    SDKS,
    answering(429, "Your credit balance is too low", "insufficient_quota"),
)

KEEP_HEADERS = set(SDKS) - {"twilio", "gitlab", "telegram"}
for header in ("Stripe-Should-Retry", "x-should-retry"):
    add(f"409 with {header}", TRANSIENT, KEEP_HEADERS, answering(409, **{header: "true"}))
    add(f"503 with {header} false", PERMANENT, KEEP_HEADERS, answering(503, **{header: "false"}))
for left, transient in (0, TRANSIENT), (4999, PERMANENT):
    headers = {"X-RateLimit-Remaining": left, "X-RateLimit-Reset": 7}
    add(f"403 with {left} calls left", transient, KEEP_HEADERS, answering(403, **headers))
add("403 with only a reset", TRANSIENT, KEEP_HEADERS, answering(403, **{"X-RateLimit-Reset": 7}))


def with_json(status, **body):
    data = json.dumps(body).encode()
    return served(reply(http(status, data, Content_Type="application/json"), listen_out))


BAD_GATEWAY = served(reply(http(502, b"<html>"), listen_out))
add("HTTP 502 from a proxy", TRANSIENT, {"telegram"}, BAD_GATEWAY)
add("HTTP 502", TRANSIENT, {"telegram"}, with_json(502, description="Bad Gateway"))
add("HTTP 413", PERMANENT, {"telegram"}, with_json(413, description="Request Entity Too Large"))
add("flood wait", TRANSIENT, {"telegram"}, with_json(429, parameters={"retry_after": 7}))
add("chat has moved", PERMANENT, {"telegram"}, with_json(400, parameters={"migrate_to_chat_id": 7}))
for status in (429, 500, 503):
    add(f"{status} for a token", TRANSIENT, GOOGLE_AUTH, with_json(status, error="unavailable"))
add("503 page for a token", TRANSIENT, GOOGLE_AUTH, served(reply(http(503, b"<html>"), listen_out)))
for status in (400, 401, 404):
    add(f"{status} for a token", PERMANENT, GOOGLE_AUTH, with_json(status, error="invalid_grant"))

# In the middle of a stream


def streaming(data, cut=False):
    headers = {"Content-Type": "text/event-stream", "Content-Length": len(data) + cut}
    return lambda wire, use: use(Target(wire, wire.serve(reply(http(200, data, **headers)))), True)


def stream_error(kind):
    body = json.dumps({"type": "error", "error": {"type": kind, "message": "no"}})
    return streaming(f"event: error\ndata: {body}\n\n".encode())


LLMS = {"openai", "anthropic"}
add("overloaded in a stream", TRANSIENT, {"anthropic"}, stream_error("overloaded_error"))
add("server error in a stream", TRANSIENT, {"openai"}, stream_error("server_error"))
add("bad request in a stream", PERMANENT, LLMS, stream_error("invalid_request_error"))
add("cut-off stream", TRANSIENT, LLMS, streaming(b": hello\n\n", cut=True))

# boto3's transfers


def s3_error(status, code):
    body = f"<Error><Code>{code}</Code><Message>no</Message></Error>".encode()
    return served(reply(http(status, body), listen_out))


add("503 SlowDown", TRANSIENT, {"boto3"}, s3_error(503, "SlowDown"))
add("403 AccessDenied", PERMANENT, {"boto3"}, s3_error(403, "AccessDenied"))
