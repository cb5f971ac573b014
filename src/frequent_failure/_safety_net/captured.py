"""An event about a failure that nobody has decided on. It may show that no try will follow."""

from traceback import walk_tb
from typing import Any

from .._base.text import name_of
from .._core import outcomes
from .._core.failure import Failure, State
from .._core.wrapper import unwrap_with_traceback
from .._sentry.reports import Report
from . import unresolved


def is_retry_error(error: BaseException) -> bool:
    return "tenacity.RetryError" in map(name_of, type(error).__mro__)


def answer_for(failures: list[Failure], event: Any, error: BaseException) -> None:
    """The event is dropped. Report its failures now, or hold them until they heal."""
    first, report = failures[0], None
    if (
        is_retry_error(error) or first.supervision is None or first.supervision.is_over
    ):  # or its runner will decide
        report = _final_report(event, error, first)
    for failure in failures:
        if report is not None:
            unresolved.release(failure)
            outcomes.end(failure, report, send=failure is first)  # which shows the whole group
            continue
        outcomes.note_a_capture(failure)
        unresolved.hold(failure)
        # A helper's failure is logged by its caller's rule, unless it is captured on the way there.
        if failure.state is State.OPEN and failure.function and failure.supervision is None:
            outcomes.leave_to_caller(failure)


def _final_report(event: Any, error: BaseException, failure: Failure) -> Report | None:
    mechanism = (event.get("exception", {}).get("values") or [{}])[-1].get("mechanism") or {}
    # AsyncioIntegration calls every task's error unhandled, though its awaiter may catch it.
    handled = mechanism.get("handled", True) or mechanism.get("type") == "asyncio"
    if is_retry_error(error) or _was_reraised_by_tenacity(error, failure):
        report = Report("gave_up", "was given up on by tenacity")
    elif not handled:
        report = Report("unhandled", "failed, and nothing caught it to try again")
    else:
        return None
    return report._replace(handled=handled, shown=unwrap_with_traceback(error))


def _was_reraised_by_tenacity(error: BaseException, failure: Failure) -> bool:
    """Only the frames that it has passed through since it left the decorated function count."""
    for frame, _ in walk_tb(error.__traceback__):
        if failure.traceback is not None and frame is failure.traceback.tb_frame:
            break
        if frame.f_code.co_name == "reraise" and frame.f_globals.get("__name__") == "tenacity":
            return True
    return False
