"""`frequent-failure report`, `hold` and `release`."""

import argparse
import io
import json
import os
import re
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from .._base.text import message_of, one_line
from .._report.settings import VARIABLE
from .._rules.upstream import plain_name
from .._storage import open_ledger
from .._storage.ledger import KEEP, Ledger
from . import upstreams
from .summary import Row, summarise

_EMPTY = (
    "No failures are recorded in this ledger{period}. If you expected some, give your workers the "
    f"same URL, in {VARIABLE} or configure(ledger=...)."
)
_LEDGER = f"default: ${VARIABLE}. If the runner's keys have a prefix, add ?namespace=PREFIX"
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


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may not be UTF-8
    url = options.ledger or os.environ.get(VARIABLE, "").strip()
    if not url:
        return _fail(
            f"no ledger is named. Pass --ledger or set {VARIABLE}, to the sqlite:/// or redis:// "
            "URL that your workers write to. By default that is the runner's own Redis, if it "
            "has one."
        )
    try:
        return (_report if options.command == "report" else _by_hand)(open_ledger(url), options)
    except KeyboardInterrupt:
        return 0
    except BrokenPipeError:  # as under `head`
        with suppress(BrokenPipeError):
            sys.stdout.close()
        return 0
    except Exception as error:
        return _fail(_unreadable(error))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="frequent-failure")
    add = parser.add_subparsers(required=True, dest="command").add_parser
    report = add("report", help="show outages, and what was hidden, given up and discarded")
    hold = add("hold", help="make an upstream's jobs wait, as for a planned maintenance")
    release = add("release", help="let an upstream's jobs run again")
    for command in (report, hold, release):
        command.add_argument("--ledger", metavar="URL", help=_LEDGER)
    for command in (hold, release):
        command.add_argument("name", type=plain_name, help="the upstream")
    hold.add_argument(
        "--for", dest="span", required=True, type=_how_long, metavar="SPAN", help="such as 30m"
    )
    report.add_argument(
        "--since", type=_since, metavar="WHEN", help="such as 30m, 12h, 2d or 2027-01-31T09:00"
    )
    form = report.add_mutually_exclusive_group()
    form.add_argument("--watch", action="store_true", help="keep the view up to date")
    form.add_argument("--json", action="store_true", help="print a list of objects")
    return parser


def _span(text: str) -> float | None:
    span = re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]+?)s?(?: +ago)?", text.strip().lower())
    return float(span[1]) * _UNITS[span[2]] if span and span[2] in _UNITS else None


def _how_long(text: str) -> float:
    if not (span := _span(text)) or span > KEEP:
        raise argparse.ArgumentTypeError(f"{text!r} is not a span such as 30m or 2h, up to a week")
    return span


def _since(text: str) -> float:
    if (span := _span(text)) is not None:
        return time.time() - span
    try:
        return datetime.fromisoformat(text.strip().upper()).timestamp()
    except ValueError, OverflowError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a span such as 30m, 12h or 2d, or a time such as 2027-01-31T09:00"
        ) from None


def _by_hand(ledger: Ledger, options: argparse.Namespace) -> int:
    ledger.upstreams(time.time())  # so that a mistyped path makes no new file
    try:
        if options.command == "hold":
            print(one_line(upstreams.hold(ledger, options.name, options.span)))
        else:
            print(one_line(upstreams.release(ledger, options.name)))
    except LookupError as error:
        return _fail(one_line(str(error)))
    return 0


def _report(ledger: Ledger, options: argparse.Namespace) -> int:
    def read() -> list[Row]:
        now = time.time()
        return summarise(ledger.read(max(options.since or 0, now - KEEP)), now)

    def read_or_explain() -> tuple[list[str], list[Row]]:
        try:
            rows = read()
            return upstreams.describe(ledger) + [empty] * (not rows), rows
        except Exception as error:  # it may be back by the next refresh
            return [_unreadable(error)], []

    empty = _EMPTY.format(period=" for that period" if options.since else "")
    rows = [] if options.watch else read()
    if options.json:
        print(json.dumps([_as_json(row) for row in rows], indent=2))
    elif not options.watch and (outages := upstreams.describe(ledger)):
        print(*outages, sep="\n", end="\n\n", flush=True)
    if not (rows or options.watch):
        print(empty, file=sys.stderr if options.json else sys.stdout)
    elif not options.json:
        try:
            from . import table
        except ImportError:
            return _fail("the table needs the extra frequent-failure[rich]. --json does not.")
        table.watch(read_or_explain) if options.watch else table.show(rows)
    return 0


def _as_json(row: Row) -> dict[str, object]:
    plain = ("job", "cause", "hidden", "gave_up", "discarded", "reported")
    return {
        **{name: getattr(row, name) for name in plain},
        "first_seen": _timestamp(row.first_seen),
        "last_seen": _timestamp(row.last_seen),
        "message": row.message,
    }


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _unreadable(error: Exception) -> str:
    return f"cannot read the ledger: {one_line(message_of(error))}"


def _fail(message: str) -> int:
    print(f"frequent-failure: {message}", file=sys.stderr)
    return 1
