import json

import pytest
from helpers import (
    Flaky,
    captured,
    outcomes,
    scripted,
)

from frequent_failure import (
    configure,
    retry_on,
    transient,
)
from frequent_failure._ledger import open_ledger


class Unprintable(Flaky):
    def __str__(self):
        raise RuntimeError


class NotAGroup(Flaky):
    exceptions = 3


class Falsy(Flaky):
    __hash__ = None

    def __bool__(self):
        return False


def cycle():
    first, second = Flaky(), Flaky()
    first.__cause__, second.__cause__ = second, first
    return first


def nested(around):
    error = Flaky()
    for _ in range(3000):
        error = around(error)
    return error


def caused_by(cause):
    error = Flaky()
    error.__cause__ = cause
    return error


AWKWARD = {
    "unprintable": Unprintable,
    "not a group": NotAGroup,
    "falsy": Falsy,
    "cycle": cycle,
    "megabyte": lambda: Flaky("http://?@:" * 100_000),
    "surrogate": lambda: Flaky("\udcff\0"),
    "long chain": lambda: nested(caused_by),
    "deep group": lambda: nested(lambda error: ExceptionGroup("g", [error])),
    "wide group": lambda: ExceptionGroup("g", [Flaky() for _ in range(5000)]),
}


@pytest.mark.parametrize("make", AWKWARD.values(), ids=AWKWARD)
def test_an_awkward_error_keeps_its_outcome_and_its_report(failures, tmp_path, make):
    configure(ledger=f"sqlite:///{tmp_path}/ledger.db")
    error = make()
    job = scripted(error)
    with pytest.raises(type(error)) as caught:
        retry_on("frequent_failure.network", Flaky, attempts=2)(job)()
    assert caught.value is error
    assert (len(job.runs), outcomes(failures.events)) == (2, ["gave_up"])
    assert len(json.dumps(failures.events)) < 200_000
    [row] = open_ledger(f"sqlite:///{tmp_path}/ledger.db").read(0)
    assert (row.hidden, row.gave_up) == (1, 1)


def test_a_predicate_that_raises_is_logged_and_does_not_match(events, caplog):
    assert type(captured(transient(Flaky, when=lambda error: 1 / 0)(scripted(Flaky)))) is Flaky
    assert outcomes(events) == [None]
    assert "ZeroDivisionError" in caplog.text


def test_a_callback_or_listener_that_raises_changes_nothing(events, caplog):
    configure(on_failure=lambda decision: [][0])
    job = scripted(Flaky)
    assert type(captured(retry_on(Flaky, on_give_up=lambda job, error: 1 / 0)(job))) is Flaky
    assert (len(job.runs), outcomes(events)) == (5, ["gave_up"])
    assert "ZeroDivisionError" in caplog.text
    assert "IndexError" in caplog.text
