"""python-telegram-bot, which raises one class for most statuses and leaves the status out."""

from . import Classification, raised_in, response, variable


def classify(error: BaseException) -> Classification | None:
    if raised_in(error).endswith("._request_wrapper") and (status := variable(error, "code")):
        return response(status, None, error)
    return None
