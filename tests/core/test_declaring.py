import inspect

import pytest
import tenacity
from helpers import (
    Flaky,
    Gone,
    in_between,
)

from frequent_failure import (
    attempt,
    discard_on,
    http_status,
    retry_on,
    transient,
)


def test_methods_and_functions_keep_their_names_and_signatures(failures):
    class Client:
        @discard_on(Gone)
        def fetch(self, key: int, *, fresh=False):
            """Fetch it."""
            raise Gone

        @transient
        @classmethod
        def name(cls):
            return cls.__name__

        @transient
        async def poll(self):
            pass

    assert (Client().fetch(1), Client.name()) == (None, "Client")
    assert (Client.fetch.__name__, Client.fetch.__doc__) == ("fetch", "Fetch it.")
    assert str(inspect.signature(Client().fetch)) == "(key: int, *, fresh=False)"
    assert inspect.iscoroutinefunction(Client.poll)


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize(
    ("misuse", "fix"),
    [
        (lambda: transient(generator), "function that consumes it"),
        (lambda: retry_on(Flaky)(async_generator), "function that consumes it"),
        (lambda: transient("helpers.Nothing"), "full dotted name"),
        (lambda: transient("Flaky"), "full dotted name"),
        (lambda: transient("os.getcwd"), "not an exception class"),
        (lambda: transient(Flaky()), "class and not an instance"),
        (lambda: transient(404), "http_status"),
        (lambda: transient(lambda error: True), "when="),
        (lambda: retry_on(in_between, attempts=3), "when="),
        (lambda: transient(http_status), r"http_status\(404\)"),
        (lambda: transient([]), "at least one"),
        (lambda: transient(KeyboardInterrupt), "always passes through"),
        (lambda: transient(Flaky)(Gone), "function or a method"),
        (lambda: transient(Flaky, when=Gone), "plain function"),
        (lambda: transient(report_after=0), "from 1"),
        (lambda: retry_on(attempts=0), "from 1"),
        (lambda: retry_on(attempts="3"), "whole number"),
        (lambda: retry_on(wait=-1), "from 0 seconds"),
        (lambda: retry_on(wait="longer"), "exponentially_longer"),
        (lambda: retry_on(wait=tenacity.wait_fixed), "wait_fixed"),
        (lambda: retry_on(jitter=15), "from 0 to 1"),
        (lambda: retry_on(then="ignore"), "'report' or 'discard'"),
        (lambda: retry_on(in_between, jitter=0), "when="),
        (lambda: retry_on(queue=""), "name of a queue"),
        (lambda: retry_on(on_give_up="tell"), "function of"),
        (lambda: discard_on(), "needs the errors"),
        (lambda: discard_on(generator), "needs the errors"),
        (lambda: http_status("404"), "from 100 to 599"),
        (lambda: attempt(0, of=3), "from 1"),
    ],
)
def test_misuse_fails_at_once_and_names_the_fix(misuse, fix):
    with pytest.raises((TypeError, ValueError), match=fix):
        misuse()


def test_an_annotation_may_name_what_is_never_imported():
    names = {"transient": transient}
    exec("@transient\ndef job(order: Order): return order", names)
    assert (names["job"](1), list(inspect.signature(names["job"]).parameters)) == (1, ["order"])


def test_a_predicate_in_the_brackets_is_refused_and_does_not_replace_the_job():
    def is_flaky(error):
        return isinstance(error, ConnectionError)

    with pytest.raises(TypeError, match="pass a predicate as when="):

        @retry_on(is_flaky)
        def job(): ...

    assert retry_on(is_flaky)(ConnectionError()) is True  # a plain call still decorates
