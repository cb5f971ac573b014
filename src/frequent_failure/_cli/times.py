"""Spans and moments, as people type and read them."""

import argparse
import re
import time
from datetime import UTC, datetime

from .._ledger.ledger import KEEP

_UNITS = {
    name: size
    for names, size in (
        ("s sec second", 1),
        ("m min minute", 60),
        ("h hr hour", 3600),
        ("d day", 86400),
        ("w week", 7 * 86400),
    )
    for name in names.split()
}


def _span(text: str) -> float | None:
    span = re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]+?)s?(?: +ago)?", text.strip().lower())
    return float(span[1]) * _UNITS[span[2]] if span and span[2] in _UNITS else None


def how_long(text: str) -> float:
    if not (span := _span(text)) or span > KEEP:
        raise argparse.ArgumentTypeError(f"{text!r} is not a span such as 30m or 2h, up to a week")
    return span


def moment(text: str) -> float:
    if (span := _span(text)) is not None:
        return time.time() - span
    try:
        return datetime.fromisoformat(text.strip().upper()).timestamp()
    except ValueError, OverflowError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a span such as 30m, 12h or 2d, or a time such as 2027-01-31T09:00"
        ) from None


def clock(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
