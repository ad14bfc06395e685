"""The store as the CLI reads it: without the daemon, without root, and without changing it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from ..model.errors import SmidError
from ..model.incident import Incident
from ..model.state import State
from .schema import version_of

FILE_NAME = "smid.db"


def load_state(database: sqlite3.Connection) -> State:
    parts = {name: msgspec.Raw(body) for name, body in database.execute("SELECT name, body FROM documents")}
    return msgspec.json.decode(msgspec.json.encode(parts), type=State)


def select_events(database: sqlite3.Connection, after: int, limit: int) -> list[tuple[int, bytes]]:
    query = "SELECT position, body FROM events WHERE position > ? ORDER BY position LIMIT ?"
    return database.execute(query, (after, limit)).fetchall()


class Records:
    """Reads as empty where no daemon has run."""

    def __init__(self, folder: Path) -> None:
        self._path = folder.absolute() / FILE_NAME

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection | None]:
        try:
            if not self._path.exists():
                yield None
                return
            with closing(sqlite3.connect(f"{self._path.as_uri()}?mode=ro", uri=True)) as database:
                yield database if version_of(database) else None
        except (OSError, sqlite3.Error, msgspec.DecodeError) as error:
            raise SmidError(f"cannot read {self._path}: {error}") from error

    def state(self) -> State:
        with self._open() as database:
            return load_state(database) if database else State()

    def incident(self, id: str) -> Incident | None:
        """Open or closed."""
        if found := next((incident for incident in self.state().incidents if incident.id == id), None):
            return found
        with self._open() as database:
            row = database and database.execute("SELECT body FROM incidents WHERE id = ?", (id,)).fetchone()
            return msgspec.json.decode(row[0], type=Incident) if row else None

    def incidents(self) -> list[Incident]:
        """Open and closed, newest first."""
        with self._open() as database:
            rows = database.execute("SELECT body FROM incidents") if database else []
            closed = [msgspec.json.decode(body, type=Incident) for (body,) in rows]
        return sorted(closed + self.state().incidents, key=lambda incident: incident.clock, reverse=True)

    def last_position(self) -> int:
        with self._open() as database:
            return (database and database.execute("SELECT max(position) FROM events").fetchone()[0]) or 0

    def events_after(self, position: int, limit: int) -> list[tuple[int, bytes]]:
        with self._open() as database:
            return select_events(database, position, limit) if database else []

    def events(self, limit: int | None = None, incident: str | None = None) -> list[bytes]:
        """The latest events as JSON, oldest first."""
        where, values = ("WHERE incident = ?", [incident]) if incident else ("", [])
        query = f"SELECT body FROM events {where} ORDER BY position DESC LIMIT ?"
        with self._open() as database:
            rows = database.execute(query, [*values, limit or -1]).fetchall() if database else []
        return [body for (body,) in reversed(rows)]
