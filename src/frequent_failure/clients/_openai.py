"""OpenAI and Anthropic, for an error in the middle of a stream, whose status was 200."""

from . import TRANSIENT, Classification

_PASSING = {
    *("api_error", "overloaded_error", "rate_limit_error", "timeout_error"),
    *("server_error", "service_unavailable_error", "rate_limit_exceeded", "server_is_overloaded"),
}


def classify(error: BaseException) -> Classification | None:
    body = getattr(error, "body", None)
    if getattr(error, "status_code", 200) != 200 or not isinstance(body, dict):
        return None
    details = body["error"] if isinstance(body.get("error"), dict) else body
    return None if _PASSING.isdisjoint((details.get("type"), details.get("code"))) else TRANSIENT
