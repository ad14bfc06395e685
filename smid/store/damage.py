"""Looks for damage in the database: at once in the state, and bit by bit in the events, which may be many."""

import sqlite3

_ROWS = 2000


def state_is_sound(database: sqlite3.Connection) -> bool:
    checks = (database.execute(f"PRAGMA quick_check({table})") for table in ("documents", "cursors", "incidents"))
    return all(check.fetchone() == ("ok",) for check in checks)


def read_events(database: sqlite3.Connection, after: int) -> int | None:
    """Read some as the CLI would, so that SQLite raises for damage. Returns the last position, or None at the end."""
    query = """
        SELECT max(position), max(CAST(body AS BLOB)), count((SELECT 1 FROM events WHERE incident = page.incident))
        FROM (SELECT * FROM events WHERE position > ? ORDER BY position LIMIT ?) AS page
    """
    last: int | None = database.execute(query, (after, _ROWS)).fetchone()[0]
    return last
