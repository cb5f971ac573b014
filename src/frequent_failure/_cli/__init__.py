"""`frequent-failure report`, `upstreams`, `hold` and `release`."""

import argparse
import io
import json
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from .._base.text import message_of, one_line
from .._ledger import open_ledger
from .._ledger.ledger import KEEP, Ledger
from .._settings import VARIABLE
from .._upstreams.upstream import plain_name
from . import upstreams
from .summary import Row, describe_preview, summarise
from .times import how_long, iso, moment

_EMPTY = (
    "No failures are recorded in this ledger{period}. If you expected some, give your workers the "
    f"same URL, in {VARIABLE} or configure(ledger=...)."
)
_LEDGER = f"default: ${VARIABLE}. If the runner's keys have a prefix, add ?namespace=PREFIX"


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
    commands = {"report": _report, "upstreams": _upstreams}
    try:
        return commands.get(options.command, _by_hand)(open_ledger(url), options)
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
    states = add("upstreams", help="show whether each upstream is up, and how many jobs wait")
    states.add_argument("--json", action="store_true", help="print a list of objects")
    hold.add_argument(
        "--new", action="store_true", help="the name is no slip, though no job has used it"
    )
    for command in (report, states, hold, release):
        command.add_argument("--ledger", metavar="URL", help=_LEDGER)
    for command in (hold, release):
        command.add_argument("name", type=plain_name, help="the upstream")
    hold.add_argument(
        "--for", dest="span", required=True, type=how_long, metavar="SPAN", help="such as 30m"
    )
    report.add_argument(
        "--since", type=moment, metavar="WHEN", help="such as 30m, 12h, 2d or 2027-01-31T09:00"
    )
    form = report.add_mutually_exclusive_group()
    form.add_argument("--watch", action="store_true", help="keep the view up to date")
    form.add_argument("--json", action="store_true", help="print a list of objects")
    return parser


def _by_hand(ledger: Ledger, options: argparse.Namespace) -> int:
    ledger.upstreams(time.time())  # so that a mistyped path makes no new file
    try:
        if options.command == "hold":
            if warning := upstreams.check_name(ledger, options.name, options.new):
                _fail(one_line(warning))
            print(one_line(upstreams.hold(ledger, options.name, options.span)))
        else:
            print(one_line(upstreams.release(ledger, options.name)))
    except LookupError as error:
        return _fail(one_line(str(error)))
    return 0


def _upstreams(ledger: Ledger, options: argparse.Namespace) -> int:
    if options.json:
        print(json.dumps(upstreams.as_json(ledger), indent=2))
    else:
        print(*upstreams.describe_each(ledger) or ["No job has named an upstream yet."], sep="\n")
    return 0


def _report(ledger: Ledger, options: argparse.Namespace) -> int:
    def read() -> tuple[list[str], list[Row]]:
        now = time.time()
        since = max(options.since or 0, now - KEEP)
        tallies = ledger.read(since)
        outages = [] if options.json else upstreams.describe(ledger, since)
        return outages + describe_preview(tallies), summarise(tallies, now)

    def read_or_explain() -> tuple[list[str], list[Row]]:
        try:
            notices, rows = read()
            return notices + [empty] * (not rows), rows
        except Exception as error:  # it may be back by the next refresh
            return [_unreadable(error)], []

    empty = _EMPTY.format(period=" for that period" if options.since else "")
    notices, rows = ([], []) if options.watch else read()
    if notices:
        print(
            *notices,
            sep="\n",
            end="\n\n",
            file=sys.stderr if options.json else sys.stdout,
            flush=True,
        )
    if options.json:
        print(json.dumps([_as_json(row) for row in rows], indent=2))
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
        "first_seen": iso(row.first_seen),
        "last_seen": iso(row.last_seen),
        "message": row.message,
    }


def _unreadable(error: Exception) -> str:
    return f"cannot read the ledger: {one_line(message_of(error))}"


def _fail(message: str) -> int:
    print(f"frequent-failure: {message}", file=sys.stderr)
    return 1
