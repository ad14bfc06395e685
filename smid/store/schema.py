"""The tables. A released migration is never edited: add one."""

import sqlite3

from ..model.errors import SmidError

MIGRATIONS = (
    """
    CREATE TABLE documents (name TEXT PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE incidents (id TEXT PRIMARY KEY, closed REAL, clock REAL NOT NULL, body BLOB NOT NULL);
    CREATE TABLE events (
        position INTEGER PRIMARY KEY AUTOINCREMENT, clock REAL NOT NULL, incident TEXT, body BLOB NOT NULL
    );
    CREATE INDEX events_by_incident ON events (incident) WHERE incident IS NOT NULL;
    CREATE TABLE cursors (output TEXT PRIMARY KEY, position INTEGER NOT NULL, dropped INTEGER NOT NULL DEFAULT 0);
    """,
)


def version_of(database: sqlite3.Connection) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise SmidError(
            f"the state was written by a newer smid (format {version}; this one knows {len(MIGRATIONS)}): "
            "upgrade smid, or choose another state_dir"
        )
    return version


def migrate(database: sqlite3.Connection) -> None:
    start = version_of(database)
    for version, script in enumerate(MIGRATIONS[start:], start + 1):
        database.executescript(f"BEGIN; {script} PRAGMA user_version = {version}; COMMIT;")
