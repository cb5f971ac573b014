import pytest
from hypothesis import given
from hypothesis import strategies as st

from frequent_failure._base.text import LIMIT, scrub


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("https://ann:pw@host/a", "https://[redacted]@host/a"),
        ("https://token@host/a", "https://[redacted]@host/a"),
        ("redis://:p/w@x@host:6379/0 is down", "redis://[redacted]@host:6379/0 is down"),
        ("url: /a?key=1&b=2 (Caused by", "url: /a?key=[redacted]&b=[redacted] (Caused by"),
        ("('http://h/a?sig=it's')", "('http://h/a?sig=[redacted]')"),
        ("http://h/a?q=a b&key=1 failed", "http://h/a?q=[redacted]&key=[redacted] failed"),
        ("http://h/a?bare", "http://h/a?[redacted]"),
        ("http://h/#access_token=1", "http://h/#access_token=[redacted]"),
        ("http://h:80/users/@me", "http://h:80/users/@me"),
        ("Is it running? Ask ann@example.org #1", "Is it running? Ask ann@example.org #1"),
    ],
)
def test_url_secrets_are_removed_and_nothing_else(text, clean):
    assert scrub(text) == clean
    assert scrub(clean) == clean


@given(st.integers(0, LIMIT + 50), st.text("abc/:=%+-_.@", max_size=8))
def test_no_cut_or_spelling_lets_a_secret_through(padding, noise):
    text = " " * padding + f"https://ann:SECRET{noise}@host/path?key={noise}SECRET"
    assert "SEC" not in scrub(text)
