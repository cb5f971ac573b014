"""Takes the secrets out of text."""

import re

LIMIT = 2000

# Where a URL in quotes or tags ends, as in JSON or a repr.
_END = r"""\\?"(?:[,:)\]}>\s]|$)|'(?:[,:][\s']|[)\]}>]*(?:[,\s]|$))|</"""
_CHAR = rf"(?:(?!{_END})\S)"
# A password may hold a raw "/", "?" or "@". But digits and a slash after the colon are a port,
# and "?name=" starts the query.
_CREDENTIALS = re.compile(
    rf"(?<=://)(?:(?:(?![/:?]){_CHAR})*:(?!\d+/)(?:(?!\?[\w.-]+=){_CHAR})*|(?:(?![/?]){_CHAR})*)@"
)
# A space or a quote does not end a query if another "&name=" follows soon after it.
_QUERY = re.compile(rf"(?<=[^\s(])[?#]{_CHAR}+(?:[^&?\n]{{1,80}}&[\w.-]+={_CHAR}*)*")
_VALUE = re.compile(r"([?#&;][^=&;?#]*=)[^&]*|([?&])[^&=]+(?=&|$)")
_CLOSERS = "'\"),>}"
# urllib3 names the path alone, after "url: ".
_PATH = re.compile(r"(://[^\s/'\"]*|url: )(/[\w/.:@%+=~-]+)")
_WEBHOOK = re.compile(r"(hook[^/]*/|^url: /services/).+", re.IGNORECASE)
# A long segment of a path that is not plain words: it has digits or capitals, or no breaks.
_TOKEN = re.compile(r"(?<=/)(?=[^/]*(?:[A-Z]|\d|[a-z]{20}))[^/]{16,}")
_NAMED = re.compile(
    r"""((?:pass(?:word|wd)|pwd|secret|token|signature|api[_-]?key)(?:[_-]access)?(?:[_-]?key)?"""
    r"""(?:\s{0,4}=|\\?["']\s{0,4}:|(?<=-key):)\s{0,4})(?!\s|\[redacted)"""
    # The value: in quotes, in brackets, or up to a space or the next name.
    r"""(?:(b?\\?["']).*?(?=\\?["'](?:\W|$)|$)|[\[{][^\]}]*[\]}]"""
    r"""|(?:(?![&;]\s?[\w ]{1,40}=|["')]{0,4},?(?:\s|$))\S)+)""",
    re.IGNORECASE,
)
_AUTHORIZATION = re.compile(
    r"""(authorization\\?["']?[:=,]\s?b?\\?["']?(?:[a-z-]+ (?=\S{6})|(?=\S{12}))"""
    r"""|bearer (?=[\w.~+/=-]*(?-i:[A-Z\d])))(?!\[redacted)(?![a-z]+ \[redacted)[\w.~+/=:-]+""",
    re.IGNORECASE,
)


def scrub(text: str) -> str:
    """Shorten `text`, and remove the secrets in its URLs, passwords and tokens."""
    if len(text) > LIMIT:
        # The cut may part a password from the "@" that gives it away, or shorten a token.
        text = re.sub(r"(?<=://)\S*$|(?<=url: )\S*$", "", text[:LIMIT]) + "…"
    if "@" in text:
        text = _CREDENTIALS.sub("[redacted]@", text)
    if "?" in text or "#" in text:
        text = _QUERY.sub(_redact_query, text)
    if "/" in text:
        text = _PATH.sub(_redact_path, text)
    if "=" in text or ":" in text:
        text = _NAMED.sub(r"\1\2[redacted]", text)
    return _AUTHORIZATION.sub(r"\1[redacted]", text) if " " in text or ":" in text else text


def _redact_query(match: re.Match[str]) -> str:
    query = match[0].rstrip(_CLOSERS)
    redacted = _VALUE.sub(lambda pair: f"{pair[1] or pair[2]}[redacted]", query)
    return redacted + match[0][len(query) :]


def _redact_path(match: re.Match[str]) -> str:
    return _WEBHOOK.sub(r"\1[redacted]", match[1] + _TOKEN.sub("[redacted]", match[2]))
