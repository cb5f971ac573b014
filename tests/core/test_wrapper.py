import copy
import gc
import json
import multiprocessing
import pickle
import threading
import traceback
from concurrent.futures import ProcessPoolExecutor

import pytest
import requests
from helpers import (
    Flaky,
    Gone,
    captured,
    is_wrapper,
    outcomes,
    scripted,
    wrapper_of,
)

from frequent_failure import attempt, retry_on, transient


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__("it broke")
        self.code, self.lock = first, threading.Lock()


def test_it_keeps_the_cause_and_reaches_the_line_that_failed(failures):
    cause = ConnectionError("refused")
    error = wrapper_of(cause)
    assert error.__cause__ is cause
    assert str(error) == "FrequentFailureError(ConnectionError) - refused"
    assert "the line that failed" in traceback.extract_tb(error.__traceback__)[-1].line
    assert "direct cause" in "".join(traceback.format_exception(error))


def test_its_traceback_is_whole(failures):
    def descend(depth):
        return descend(depth - 1) if depth else scripted(Flaky)()

    error = captured(transient(Flaky)(lambda: descend(50)))
    assert [frame.name for frame in traceback.extract_tb(error.__traceback__)].count(
        "descend"
    ) == 51


def test_a_view_catches_what_a_task_raises_when_called_directly(failures, upstream):
    @transient
    def task():
        requests.get(f"{upstream.url}/a?script=503").raise_for_status()

    def view():
        try:
            task()
        except requests.RequestException as error:
            return is_wrapper(error), error.response.status_code

    assert view() == (True, 503)


def test_a_jobs_fallback_around_a_helper_is_taken(failures):
    helper = transient(Flaky)(scripted(Flaky))

    @transient(Flaky)
    def job():
        try:
            return helper()
        except Flaky:
            return "fallback"

    with attempt(1, of=1):
        assert (job(), failures.events) == ("fallback", [])


def test_it_shares_its_causes_attributes(failures):
    error = wrapper_of(cause := ConnectionResetError(104, "reset", "file"))
    error.seen = True
    assert (error.errno, error.filename, error.args) == (104, "file", (104, "reset"))
    assert vars(error) == vars(cause) == {"seen": True}
    del error.seen
    assert not hasattr(error, "seen")


def test_its_class_makes_the_original_kind(failures):
    error = wrapper_of(Flaky())
    assert type(type(error)("more detail")) is Flaky
    assert error.__class__.__name__ == "Flaky"


def test_dropping_it_does_not_close_what_its_cause_holds(failures):
    closed = []

    class Holds(Exception):
        def __del__(self):
            closed.append(True)

    wrapper_of(cause := Holds())
    gc.collect()
    assert (closed, type(cause)) == ([], Holds)


def test_a_class_that_refuses_subclasses_comes_out_as_itself_and_is_quiet(events):
    class Final(Exception):
        def __init_subclass__(cls):
            raise TypeError

    job = transient(Final)(scripted(Final))
    for number, expected in (1, []), (2, ["gave_up"]):
        with attempt(number, of=2):
            assert (type(captured(job)), outcomes(events)) == (Final, expected)


def test_a_group_can_be_split_and_what_is_left_stays_quiet(events):
    group = ExceptionGroup("tasks", [Flaky(), Gone()])
    with attempt(1, of=2):
        error = captured(transient(Flaky, Gone)(scripted(group)))
    caught, rest = error.split(Flaky)
    assert (caught.exceptions, rest.exceptions) == (group.exceptions[:1], group.exceptions[1:])
    captured(scripted(rest))
    assert events == []


@pytest.mark.parametrize("raised", [Flaky(), ExceptionGroup("tasks", [Flaky(), Gone()])])
def test_except_star_catches_it(events, raised):
    job, caught = transient(Flaky, Gone)(scripted(raised)), []

    def catch():
        try:
            job()
        except* Flaky as group:
            caught.extend(group.exceptions)

    with attempt(1, of=2):
        captured(catch)
    assert ([isinstance(each, Flaky) for each in caught], events) == ([True], [])


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda error: pickle.loads(pickle.dumps(error))]
)
def test_it_survives_pickle_and_copy_whatever_the_cause(failures, clone):
    error = wrapper_of(Unpicklable(1, 2))
    twice = clone(clone(error))
    assert (is_wrapper(twice), isinstance(twice, Unpicklable), twice.code) == (True, True, 1)
    assert str(twice) == str(error)
    assert "Unpicklable: it broke" in str(twice.__cause__)
    assert "the line that failed" in str(twice.__cause__)


def test_a_copy_of_a_local_class_is_of_its_nearest_base(failures):
    class Local(Flaky):
        pass

    assert isinstance(pickle.loads(pickle.dumps(wrapper_of(Local()))), Flaky)


def test_a_wrapper_in_a_result_backend_opens_in_its_first_form(failures):
    stored = (
        b"cfrequent_failure._error\n_restore\n(cfrequent_failure\nFrequentFailureError\n"
        b"Vrefused\nVTraceback\n(Vjob\nVConnectionError\nI2\nI01\nttR(dVretry_in\nF7.0\nsb."
    )
    error = pickle.loads(stored)
    assert (str(error), str(error.__cause__), error.retry_in) == ("refused", "Traceback", 7)


@transient
def refused():
    raise ConnectionRefusedError(111, "refused")


def test_it_crosses_a_process_pool(failures):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        error = pool.submit(refused).exception()
    assert (is_wrapper(error), isinstance(error, ConnectionError), error.errno) == (True, True, 111)


def test_a_copy_keeps_its_promise_of_a_retry(failures):
    with attempt(1, of=2):
        error = captured(retry_on(Flaky, wait=7, jitter=0)(scripted(Flaky)))
    clone = pickle.loads(pickle.dumps(error))
    captured(scripted(clone))
    failures.exit()
    assert (clone.retry_in, failures.events) == (7, [])


def test_a_pickled_original_holds_nothing_of_ours(failures):
    error = captured(retry_on(Flaky, attempts=1)(scripted(Flaky)), "an argument")
    assert b"frequent" not in pickle.dumps(error)
    assert vars(pickle.loads(pickle.dumps(error))) == {}


def test_a_message_that_is_built_on_its_attributes_stays_the_same(failures):
    class Described(Exception):
        def __str__(self):
            return json.dumps(vars(self))

    assert str(captured(retry_on(Described, attempts=2)(scripted(Described)))) == "{}"


def test_a_registry_of_subclasses_never_hears_of_it(failures):
    class Coded(Exception):
        retry_in = 30

        def __init_subclass__(cls):
            registry.append(cls)

    registry = []
    error = wrapper_of(Coded())
    assert (is_wrapper(error), error.retry_in, registry) == (True, 30, [])
