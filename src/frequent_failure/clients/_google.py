"""google-auth, under every Google Cloud client. It calls nearly all its errors not retryable, a
refused connection included, so the cause decides."""

import re

from . import TRANSIENT, Classification, is_named, response, variable


def classify(error: BaseException) -> Classification | None:
    if not is_named(error, "GoogleAuthError") or error.__cause__ is not None:
        return None
    if variable(error, "retryable_error") is True:  # it leaves this out if the answer is not JSON
        return TRANSIENT
    # `http_status` is not told: a 404 for a token must not discard a job.
    status = re.search(r"metadata service\..*?status: (\d{3})", str(error)[:4000], re.IGNORECASE)
    return Classification(response(int(status[1])).transient) if status else None
