"""Keeps Rollbar quiet about a failure that will be retried. Import it as the worker starts."""

import os

import rollbar

from frequent_failure import FrequentFailureError


def skip_retried(exc_info, **details):
    return False if isinstance(exc_info[1], FrequentFailureError) else exc_info


rollbar.init(os.environ["ROLLBAR_TOKEN"], handler="blocking")
rollbar.events.add_exception_info_handler(skip_retried)  # after `init`, which clears the filters
