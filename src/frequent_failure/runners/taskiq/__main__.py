"""`python -m frequent_failure.runners.taskiq drain app:broker`, before this library is removed."""

import argparse
import asyncio
import sys

from taskiq import AsyncBroker
from taskiq.cli.utils import import_object

from . import later_for
from ._redis import OnRedis


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m frequent_failure.runners.taskiq")
    drain = parser.add_subparsers(required=True).add_parser(
        "drain", help="once the workers have stopped, send the jobs that wait to their queues"
    )
    drain.add_argument("broker", help="as for `taskiq worker`, such as app:broker")
    path = parser.parse_args().broker.strip()
    try:
        found = import_object(path)
    except (ImportError, AttributeError, ValueError) as error:
        parser.error(f"cannot import {path}: {error}")
    broker = found() if callable(found) else found
    if not isinstance(broker, AsyncBroker):
        parser.error(f"{path} is not a Taskiq broker")
    if not isinstance(later := later_for(broker), OnRedis):
        print("Nothing to do: only a Redis broker keeps jobs in a sorted set of ours.")
        return
    sent, left = asyncio.run(later.drain())
    print(f"Jobs sent from {later.key} to their queues: {sent}")
    if left:
        sys.exit(f"Jobs added since: {left}. Stop the workers, and run this again.")


if __name__ == "__main__":
    main()
