"""kafka-python, aiokafka and confluent-kafka."""

import re
from typing import Any

from . import Classification, is_named, mentions

_AWAY = ("NoBrokersAvailable", "KafkaTimeoutError", "KafkaConnectionError")
_LIBRDKAFKA = {"_ALL_BROKERS_DOWN", "_MSG_TIMED_OUT", "_RESOLVE", "_TIMED_OUT", "_TRANSPORT"}


def classify(error: Any) -> Classification:
    without_topics = re.sub(r"topic='[^']*'", "", repr(error)[:4000])
    if mentions(without_topics, "certificate", "authenticat", "authoriz", "unknowntopic"):
        return Classification(False)
    if is_named(error, "KafkaException") and error.args and hasattr(error.args[0], "retriable"):
        return Classification(error.args[0].retriable() or error.args[0].name() in _LIBRDKAFKA)
    return Classification(is_named(error, *_AWAY) or getattr(error, "retriable", None) is True)
