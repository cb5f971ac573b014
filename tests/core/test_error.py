import copy
import pickle
import threading
import traceback

import pytest
from helpers import Flaky, captured, scripted
from hypothesis import given
from hypothesis import strategies as st

from frequent_failure import FrequentFailureError, attempt, retry_on, transient
from frequent_failure._text import LIMIT, scrub


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__("it broke")
        self.lock = threading.Lock()


def wrapper_of(error):
    @transient(type(error))
    def job():
        raise error  # the line that failed

    with pytest.raises(FrequentFailureError) as caught:
        job()
    return caught.value


def test_it_keeps_the_cause_and_reaches_the_line_that_failed(failures):
    cause = ConnectionError("refused")
    error = wrapper_of(cause)
    assert error.__cause__ is cause
    assert str(error) == "FrequentFailureError(ConnectionError) - refused"
    assert "the line that failed" in traceback.extract_tb(error.__traceback__)[-1].line
    assert "direct cause" in "".join(traceback.format_exception(error))


def test_a_long_traceback_keeps_the_jobs_line_and_the_line_that_failed(failures):
    def descend(depth):
        return descend(depth - 1) if depth else scripted(Flaky)()

    error = captured(transient(Flaky)(lambda: descend(50)))
    names = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    assert names[-3:] == ["<lambda>", "descend", "job"]
    assert len(traceback.extract_tb(error.__cause__.__traceback__)) > 50


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda error: pickle.loads(pickle.dumps(error))]
)
def test_it_survives_pickle_and_copy_whatever_the_cause(failures, clone):
    error = wrapper_of(Unpicklable(1, 2))
    twice = clone(clone(error))
    assert type(twice) is FrequentFailureError
    assert str(twice) == str(error)
    assert "Unpicklable: it broke" in str(twice.__cause__)
    assert "the line that failed" in str(twice.__cause__)


def test_a_copy_keeps_its_promise_of_a_retry(failures):
    with attempt(1, of=2):
        error = captured(retry_on(Flaky, wait=7, jitter=0)(scripted(Flaky)))
    clone = pickle.loads(pickle.dumps(error))
    captured(scripted(clone))
    failures.exit()
    assert (clone.retry_in, failures.events) == (7, [])


def test_a_pickled_original_holds_nothing_of_ours(failures):
    error = captured(retry_on(Flaky, attempts=1)(scripted(Flaky)), "an argument")
    data = pickle.dumps(error)
    assert b"an argument" not in data
    assert b"frequent_failure._" not in data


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
