"""Keeps the database to its bounds of age and size, oldest first, in cuts so small that no fault waits for one."""

import math
import sqlite3
from itertools import takewhile

from ..model.settings import StoreSettings
from .files import MOST_LOG

_ROWS = 500
_INCIDENTS = 20  # each has a recording
_PAGES = 100


def cut(database: sqlite3.Connection, limits: StoreSettings, clock: float, cursors: list[int]) -> list[int] | None:
    """Returns how many events went that lay past each of the `cursors`, or None if nothing had to go."""
    oldest = clock - limits.max_age
    rows = database.execute("SELECT position, clock FROM events ORDER BY position LIMIT ?", (_ROWS,)).fetchall()
    if rows and _bytes_used(database) > max((limits.max_mib << 20) - MOST_LOG, 1 << 20):
        oldest = max(oldest, math.nextafter(rows[-1][1], math.inf))
    else:
        rows = list(takewhile(lambda row: row[1] < oldest, rows))
    query = "DELETE FROM incidents WHERE rowid IN (SELECT rowid FROM incidents WHERE clock < ? LIMIT ?)"
    incidents = database.execute(query, (oldest, _INCIDENTS)).rowcount
    if incidents == _INCIDENTS:  # they go first, or younger events would pay for the room that they take
        return [0] * len(cursors)
    if not rows:
        return [0] * len(cursors) if incidents else None
    database.execute("DELETE FROM events WHERE position <= ?", (rows[-1][0],))
    return [sum(position > cursor for position, _ in rows) for cursor in cursors]


def shrink(database: sqlite3.Connection) -> bool:
    """Give some free pages back to the disk. Returns whether more can be."""
    free = _number(database, "freelist_count")
    database.executescript(f"PRAGMA incremental_vacuum({_PAGES})")
    if 0 < _number(database, "freelist_count") < free:
        return True
    if free:  # the file gets shorter only at a checkpoint, which a quiet host may not reach for hours
        database.execute("PRAGMA wal_checkpoint(PASSIVE)")
    return False


def _bytes_used(database: sqlite3.Connection) -> int:
    return (_number(database, "page_count") - _number(database, "freelist_count")) * _number(database, "page_size")


def _number(database: sqlite3.Connection, pragma: str) -> int:
    return int(database.execute(f"PRAGMA {pragma}").fetchone()[0])
