"""`celery -A app dead list` and `dead rerun`. Celery loads this for each of its commands."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

import click

from .._base.text import counted, message_of, one_line
from .times import clock, moment


@click.group()
def dead(**preload_options: object) -> None:
    """List the tasks that failed for good, or run them again."""


def _moment(context: object, option: object, text: str | None) -> float | None:
    try:
        return None if text is None else moment(text)
    except argparse.ArgumentTypeError as error:
        raise click.BadParameter(str(error)) from None


def _narrowed(command: Callable[..., None]) -> Callable[..., None]:
    when = "such as 30m, 12h or 2027-01-31T09:00"
    for option in (
        click.option("--limit", type=click.IntRange(1), help="Only this many, oldest first."),
        click.option("--until", callback=_moment, help=f"Those that died before then, {when}."),
        click.option("--since", callback=_moment, help=f"Those that died since then, {when}."),
        click.option("--error", default="", help="Those whose error's class or text has this."),
        click.option("--task", default="*", help="A task's name, its last part, or a pattern."),
    ):
        command = option(command)
    return click.pass_context(command)


@dead.command("list")
@click.option("--args", "shows_args", is_flag=True, help="Show each task's arguments.")
@_narrowed
def list_(context: click.Context, shows_args: bool, **narrowing: Any) -> None:
    """Show when and why each died."""
    with _chosen(context, **narrowing) as (copies, total):
        lines = [line for copy in copies for line in _lines(copy, shows_args)]
    for line in lines:  # only now, since a pager may keep us waiting
        click.echo(one_line(line))
    click.echo(f"{len(copies):,} of {counted(total, 'dead task')}")


@dead.command()
@_narrowed
def rerun(context: click.Context, **narrowing: Any) -> None:
    """Send each to its own queue again, with its whole budget."""
    from ..runners.celery import _dead

    with _chosen(context, **narrowing) as (copies, total):
        sent = 0
        try:
            for copy in copies:
                _dead.rerun(context.obj.app, copy)
                sent += 1
        finally:
            click.echo(f"{sent:,} of {counted(total, 'dead task')} sent to run again")


@contextmanager
def _chosen(
    context: click.Context,
    task: str,
    error: str,
    since: float | None,
    until: float | None,
    limit: int | None,
) -> Iterator[tuple[list[Any], int]]:
    from ..runners.celery import _dead

    def is_chosen(death: _dead.Death) -> bool:
        name, pattern, at = death.task.lower(), task.strip().lower(), death.at or 0
        is_named = fnmatchcase(name, pattern) or fnmatchcase(name, f"*.{pattern}")
        is_in_time = (since or 0) <= at and (until is None or at < until)
        return is_named and is_in_time and error.strip().lower() in death.error.lower()

    app = context.obj.app
    app.loader.import_default_modules()
    if not (hasattr(app, "_frequent_failure") and app._frequent_failure.dead_queue):
        raise click.ClickException(
            'this app keeps no dead tasks: add install(app, dead_queue="dead")'
        )
    try:
        with _dead.taken(app) as copies:
            yield [copy for copy in copies if is_chosen(copy.death)][:limit], len(copies)
    except Exception as fault:
        raise click.ClickException(f"the broker failed: {one_line(message_of(fault))}") from fault


def _lines(copy: Any, shows_args: bool) -> Iterator[str]:
    death, headers = copy.death, copy.message.headers
    when = "(time unknown)" if death.at is None else clock(death.at)
    yield f"{when}  {death.task}[{copy.id}]  {death.error or '(error unknown)'}"
    if shows_args:
        yield f"    {headers.get('argsrepr')} {headers.get('kwargsrepr')}"
