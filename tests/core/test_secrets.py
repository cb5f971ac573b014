import pytest
from hypothesis import given
from hypothesis import strategies as st

from frequent_failure._base.redaction import LIMIT, scrub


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
        (
            '{"url":"https://a.test/?page=2","error":"quota","by":"ann@a.test"}',
            '{"url":"https://a.test/?page=[redacted]","error":"quota","by":"ann@a.test"}',
        ),
        ("{'url':'https://a.test/?k=2','e':'x'}", "{'url':'https://a.test/?k=[redacted]','e':'x'}"),
        ('["https://a.test","ann@a.test"]', '["https://a.test","ann@a.test"]'),
        ("<u>http://h/?k=v</u><e>quota</e>", "<u>http://h/?k=[redacted]</u><e>quota</e>"),
        ("https://hooks.slack.com/services/T0/B0/x y", "https://hooks.slack.com/[redacted] y"),
        ("with url: /services/T0/B0/x (Caused", "with url: /services/[redacted] (Caused"),
        ("https://h/api/webhooks/12/ab", "https://h/api/webhooks/[redacted]"),
        ("https://h/bot123456:AbC-dEf_123/send", "https://h/[redacted]/send"),
        ("https://h/v1/payment-intents-and-more/42", "https://h/v1/payment-intents-and-more/42"),
        ("host=db password=s3c;r&t,x port=1", "host=db password=[redacted] port=1"),
        ("user=ann password='a b' port=1", "user=ann password='[redacted]' port=1"),
        ('{"api_key": "abc", "n": 1}', '{"api_key": "[redacted]", "n": 1}'),
        ("Authorization: Bearer abcdef.ghi sent", "Authorization: Bearer [redacted] sent"),
        ("{'Authorization': 'Basic YW5uOnB3'}", "{'Authorization': 'Basic [redacted]'}"),
        ("Illegal header value b'Bearer sk-12\\n'", "Illegal header value b'Bearer [redacted]\\n'"),
        ('{"password" :  "x"}', '{"password" :  "[redacted]"}'),
        ("aws_secret_access_key=x Pwd={a b};", "aws_secret_access_key=[redacted] Pwd=[redacted];"),
        ("X-API-Key: abc, Signature=def", "X-API-Key: [redacted], Signature=[redacted]"),
        ("the bearer token is missing", "the bearer token is missing"),
        ("password authentication failed", "password authentication failed"),
        ("http://h:80/users/@me", "http://h:80/users/@me"),
        ("Is it running? Ask ann@example.org #1", "Is it running? Ask ann@example.org #1"),
    ],
)
def test_secrets_are_removed_and_nothing_else(text, clean):
    assert scrub(text) == clean
    assert scrub(clean) == clean


@given(st.integers(0, LIMIT + 50), st.text("abc/:=%+-_.@", max_size=8))
def test_no_cut_or_spelling_lets_a_secret_through(padding, noise):
    text = " " * padding + f"https://ann:SECRET{noise}@host/path?key={noise}SECRET"
    assert "SEC" not in scrub(text)
