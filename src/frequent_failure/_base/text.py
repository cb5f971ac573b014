"""Text that is safe to write down: short, and free of URL secrets."""

import re
import traceback

LIMIT = 2000

# A password may hold a raw "/", "?" or "@". But digits and a slash after the colon are a port,
# and "?name=" starts the query.
_CREDENTIALS = re.compile(r"(?<=://)(?:[^\s/:?]*:(?!\d+/)(?:(?!\?[\w.-]+=)\S)*|[^\s/?]*)@")
# A space does not end a query if another "&name=" follows soon after it.
_QUERY = re.compile(r"(?<=[^\s(])[?#]\S+(?: [^&?\n]{0,80}&[\w.-]+=\S*)*")
_VALUE = re.compile(r"([?#&;][^=&;?#]*=)[^&]*|([?&])[^&=]+(?=&|$)")
_CLOSERS = "'\"),>}"


def scrub(text: str) -> str:
    """Shorten `text`, and remove URL credentials and query values from it."""
    if len(text) > LIMIT:
        # The cut may part a password from the "@" that gives it away.
        text = re.sub(r"(?<=://)\S*$", "", text[:LIMIT]) + "…"
    if "@" in text:
        text = _CREDENTIALS.sub("[redacted]@", text)
    if "?" in text or "#" in text:
        text = _QUERY.sub(_redact_query, text)
    return text


def _redact_query(match: re.Match[str]) -> str:
    query = match[0].rstrip(_CLOSERS)
    redacted = _VALUE.sub(lambda pair: f"{pair[1] or pair[2]}[redacted]", query)
    return redacted + match[0][len(query) :]


def one_line(text: str) -> str:
    """Spell out line breaks and terminal codes, so that they cannot forge or repaint output."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def message_of(error: BaseException) -> str:
    try:
        return scrub(str(error))
    except Exception:
        return "<unprintable>"


def discard_reason(error: BaseException) -> str:
    """For a runner's own record of a discarded job."""
    return f"discarded on {type(error).__name__}: {message_of(error)}"


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def name_of(kind: type) -> str:
    module = kind.__module__
    return kind.__qualname__ if module == "builtins" else f"{module}.{kind.__qualname__}"


def traceback_of(error: BaseException) -> str:
    """The error's own traceback. Its chain is left out, having no bound on its size."""
    frames = "".join(map(scrub, traceback.format_tb(error.__traceback__, limit=-50)))
    return (
        f"Traceback (most recent call last):\n{frames}{name_of(type(error))}: {message_of(error)}"
    )
