"""Keeps the database to its bounds of age and size, oldest first."""

import sqlite3

from ..model.settings import StoreSettings
from .files import MOST_LOG

_ROWS = 500


def trim(database: sqlite3.Connection, limits: StoreSettings, clock: float, cursors: list[int]) -> list[int]:
    """Returns how many events went that lay past each of the `cursors`."""
    oldest, lost = clock - limits.max_age, [0] * len(cursors)

    def drop_events(before: int) -> None:
        query = "SELECT count(*) FROM events WHERE position > ? AND position < ?"
        for index, cursor in enumerate(cursors):
            lost[index] += database.execute(query, (cursor, before)).fetchone()[0]
        database.execute("DELETE FROM events WHERE position < ?", (before,))

    database.execute("DELETE FROM incidents WHERE clock < ?", (oldest,))
    young = database.execute("SELECT position FROM events WHERE clock >= ? LIMIT 1", (oldest,)).fetchone()
    drop_events(young[0] if young else 1 << 62)
    while _bytes_used(database) > max((limits.max_mib << 20) - MOST_LOG, 1 << 20):
        rows = database.execute("SELECT position, clock FROM events LIMIT ?", (_ROWS,)).fetchall()
        if not rows:
            break
        drop_events(rows[-1][0] + 1)
        database.execute("DELETE FROM incidents WHERE clock <= ?", (rows[-1][1],))
    return lost


def _bytes_used(database: sqlite3.Connection) -> int:
    pages, free, size = (
        int(database.execute(f"PRAGMA {name}").fetchone()[0]) for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size
