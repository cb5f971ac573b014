"""A ledger in one file, for the processes of one host."""

import math
import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any
from weakref import WeakSet

from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_random

from .ledger import HOUR, KEEP, LATELY, MAX_ROWS, MAX_UPSTREAMS, OTHER, TIMEOUT, VERSION, Tally

_SCHEMA = (
    """CREATE TABLE windows (
        key TEXT PRIMARY KEY, closes REAL NOT NULL, count INTEGER NOT NULL
    ) WITHOUT ROWID""",
    "CREATE TABLE hours (hour INTEGER PRIMARY KEY, size INTEGER NOT NULL)",
    """CREATE TABLE tallies (
        hour INTEGER, job TEXT, cause TEXT,
        hidden INTEGER, gave_up INTEGER, discarded INTEGER, reported INTEGER,
        first_seen REAL, last_seen REAL, message TEXT,
        PRIMARY KEY (hour, job, cause)
    ) WITHOUT ROWID""",
    f"PRAGMA user_version = {VERSION}",
)
# Any file of version 1 may lack these, and does no harm with them.
_UPSTREAMS = (
    "CREATE TABLE IF NOT EXISTS upstreams (name TEXT PRIMARY KEY, state TEXT NOT NULL)",
    "CREATE TABLE IF NOT EXISTS held (name TEXT, job TEXT, until REAL, PRIMARY KEY (name, job))",
    "CREATE INDEX IF NOT EXISTS held_until ON held (name, until)",
)
_STATE = "SELECT max(state) FROM upstreams WHERE name = ?"
_WAITING = "SELECT count(*) FROM held WHERE name = ? AND until > ?"
_HELD = "SELECT job FROM held WHERE name = ? AND until > ? ORDER BY until"
_ADD_HELD = "REPLACE INTO held (until, name, job) VALUES (?, ?, ?)"
_MOVE_HELD = "UPDATE held SET until = ? WHERE name = ? AND job = ? AND until > 0"
_MAKE_ROOM = """
    DELETE FROM upstreams WHERE name IN (
        SELECT name FROM upstreams
        WHERE json_extract(state, '$.held_until') < :now AND NOT (
            json_extract(state, '$.down_since')
            AND json_extract(state, '$.changed') > :now - :lately
        )
        ORDER BY json_extract(state, '$.changed') LIMIT :count
    )
"""
_OPEN = """
    INSERT INTO windows VALUES (:key, :now + :span, 0) ON CONFLICT (key) DO UPDATE
    SET count = 0, closes = excluded.closes WHERE closes <= :now
"""
_BUMP = "UPDATE windows SET count = count + :by WHERE key = :key AND closes > :now"
_COUNT = "SELECT total(count) FROM windows WHERE key = :key AND closes > :now"
_UPDATE = """
    UPDATE tallies SET
        hidden = hidden + :hidden, gave_up = gave_up + :gave_up,
        discarded = discarded + :discarded, reported = reported + :reported,
        last_seen = max(last_seen, :last_seen), message = :message
    WHERE hour = :hour AND job = :job AND cause = :cause
"""

# SQLite's own waiting backs off to a tenth of a second, and so starves among busy writers.
_when_unlocked = Retrying(
    retry=retry_if_exception(lambda error: "locked" in str(error)),
    wait=wait_random(0, 0.002),
    stop=stop_after_delay(TIMEOUT),
    reraise=True,
)
_lock = threading.RLock()
_ledgers: WeakSet[SqliteLedger] = WeakSet()


class SqliteLedger:
    _db: sqlite3.Connection | None = None

    def __init__(self, location: str) -> None:
        """`location` is what follows `sqlite://`."""
        usage = "write sqlite:///relative/path.db, or with four slashes sqlite:////absolute/path.db"
        if not location.startswith("/") or location in ("/", "/:memory:"):
            raise ValueError(f"the ledger's URL names no file: {usage}")
        if re.search(r"\?\w+=", location):
            raise ValueError(f"a SQLite ledger takes no options: {usage}")
        self.path = Path(location[1:]).expanduser().absolute()
        if self.path.is_dir() or not self.path.parent.is_dir():
            raise ValueError(f"the ledger {self.path} is not a file in an existing folder: {usage}")
        _ledgers.add(self)

    def bump(self, windows: Mapping[str, float], now: float, by: int = 1) -> list[int]:
        rows = [{"key": key, "span": span, "now": now, "by": by} for key, span in windows.items()]

        def change(db: sqlite3.Connection) -> list[int]:
            db.executemany(_OPEN, rows if by > 0 else ())
            db.executemany(_BUMP, rows)
            return [int(db.execute(_COUNT, row).fetchone()[0]) for row in rows]

        return self._write(change)

    def add(self, tally: Tally) -> None:
        self._write(lambda db: _add(db, tally))

    def read(self, since: float) -> list[Tally]:
        columns = ", ".join(Tally._fields)
        rows = self._select("tallies", f"SELECT {columns} FROM tallies WHERE last_seen >= ?", since)
        return list(map(Tally._make, rows))

    def upstream(self, name: str, now: float) -> tuple[str | None, int]:
        return self._write(lambda db: (_one(db, _STATE, name), _one(db, _WAITING, name, now)), "")

    def upstreams(self, now: float) -> list[tuple[str, str, int]]:
        waiting = "SELECT count(*) FROM held WHERE held.name = upstreams.name AND until > ?"
        return self._select("upstreams", f"SELECT name, state, ({waiting}) FROM upstreams", now)

    def swap(self, name: str, old: str | None, new: str) -> tuple[bool, str | None]:
        return self._write(lambda db: _swap(db, name, old, new))

    def hold(self, name: str, jobs: Iterable[str], until: float, add: bool = True) -> bool:
        rows = [(until, name, job) for job in jobs]
        self._write(lambda db: db.executemany(_ADD_HELD if add else _MOVE_HELD, rows))
        return True

    def held(self, name: str, now: float, count: int, newest: bool) -> list[str]:
        query = f"{_HELD} {'DESC' if newest else 'ASC'} LIMIT ?"
        return self._write(lambda db: [job for (job,) in db.execute(query, [name, now, count])], "")

    def listed(self, name: str, now: float, count: int) -> list[str]:
        return [job for (job,) in self._select("held", f"{_HELD} DESC LIMIT ?", name, now, count)]

    def _select(self, table: str, query: str, *values: object) -> list[Any]:
        """For the report, which never writes."""
        if not self.path.exists():
            raise FileNotFoundError(
                f"there is no file {self.path}. Check the path: workers create it when they "
                "first need it."
            )
        with closing(sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True)) as db:
            exists = "SELECT count(*) FROM sqlite_master WHERE name = ?"
            is_there = _has_tables(db) and _one(db, exists, table)
            return db.execute(query, values).fetchall() if is_there else []

    def close(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            db.close()

    __del__ = close

    def _write[T](self, change: Callable[[sqlite3.Connection], T], begin: str = "IMMEDIATE") -> T:
        def transact() -> T:
            with _lock:
                if self._db is not None and not self.path.exists():  # deleted, to start afresh
                    self.close()
                db = self._db = self._db or _connect(self.path)
                with db:
                    db.execute(f"BEGIN {begin}")
                    return change(db)

        try:
            return _when_unlocked(transact)
        except sqlite3.Error:
            with _lock:
                self.close()  # the file may have been replaced by the time we try again
            raise


def _connect(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        with db:
            db.execute("BEGIN IMMEDIATE")
            if not _has_tables(db):
                for statement in _SCHEMA:
                    db.execute(statement)
            for statement in _UPSTREAMS:
                db.execute(statement)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")
    except BaseException:
        db.close()
        raise
    return db


def _has_tables(db: sqlite3.Connection) -> bool:
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version == VERSION:
        return True
    if version or db.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise sqlite3.DatabaseError(
            f"the file is not a ledger of version {VERSION}: upgrade, or name another file"
        )
    return False


def _one(db: sqlite3.Connection, query: str, *values: object) -> Any:
    return db.execute(query, values).fetchone()[0]


def _swap(db: sqlite3.Connection, name: str, old: str | None, new: str) -> tuple[bool, str | None]:
    if (stored := _one(db, _STATE, name)) != old:
        return False, stored
    if old is None and _one(db, "SELECT count(*) FROM upstreams") >= MAX_UPSTREAMS:
        facts = {"now": time.time(), "lately": LATELY, "count": math.ceil(MAX_UPSTREAMS / 4)}
        if not db.execute(_MAKE_ROOM, facts).rowcount:
            return True, None
    db.execute("REPLACE INTO upstreams VALUES (?, ?)", [name, new])
    return True, new


def _add(db: sqlite3.Connection, tally: Tally) -> None:
    hour = int(tally.last_seen // HOUR)
    if db.execute(_UPDATE, {**tally._asdict(), "hour": hour}).rowcount:
        return
    [size] = db.execute("SELECT size FROM hours WHERE hour = ?", [hour]).fetchone() or [0]
    if size >= MAX_ROWS and (tally.job, tally.cause) != (OTHER, OTHER):
        return _add(db, tally._replace(job=OTHER, cause=OTHER))
    if not size:  # once an hour
        for table in ("tallies", "hours"):
            db.execute(f"DELETE FROM {table} WHERE hour < ?", [hour - KEEP // HOUR])
        db.execute("DELETE FROM held WHERE until < ?", [tally.last_seen])
        db.execute("DELETE FROM windows WHERE closes < ?", [tally.last_seen])
    db.execute("REPLACE INTO hours VALUES (?, ?)", [hour, size + 1])
    db.execute("INSERT INTO tallies VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", [hour, *tally])


def _before_fork() -> None:
    # A connection that crosses a fork can corrupt its file, even by being closed.
    _lock.acquire()
    for ledger in _ledgers:
        ledger.close()


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: _lock.release(), after_in_child=_in_child
    )
