"""The store as the CLI reads it: without the daemon, without root, and without changing it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec

from ..model.errors import SmidError
from ..model.incident import Incident
from ..model.state import State
from . import spare
from .salvage import salvaged
from .schema import version_of

FILE_NAME = "smid.db"

_PAGE = 250
_ALWAYS_STORED = {"cursor", "baseline", "repair", "incidents"}


def load_state(database: sqlite3.Connection) -> State | None:
    """None if none was ever stored."""
    rows = database.execute("SELECT name, CAST(body AS BLOB) FROM documents")
    if not (parts := {str(name): msgspec.Raw(body) for name, body in rows}):
        return None
    if missing := _ALWAYS_STORED - parts.keys():
        raise msgspec.DecodeError(f"the state lacks its {min(missing)}")
    return msgspec.json.decode(msgspec.json.encode(parts), type=State)


def select_events(database: sqlite3.Connection, after: int, limit: int) -> list[tuple[int, bytes]]:
    query = "SELECT position, CAST(body AS BLOB) FROM events WHERE position > ? ORDER BY position LIMIT ?"
    rows = database.execute(query, (after, limit)).fetchall()
    return list(zip((position for position, _ in rows), salvaged([body for _, body in rows]), strict=True))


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
        except (OSError, sqlite3.Error, ValueError) as error:
            raise SmidError(f"cannot read {self._path}: {error}") from error

    def state(self) -> State:
        with self._open() as database:
            return (database and load_state(database)) or spare.recover(self._path.parent) or State()

    def incident(self, id: str) -> Incident | None:
        """Open or closed."""
        if found := next((incident for incident in self.state().incidents if incident.id == id), None):
            return found
        with self._open() as database:
            row = database and database.execute("SELECT body FROM incidents WHERE id = ?", (id,)).fetchone()
            return msgspec.json.decode(row[0], type=Incident) if row else None

    def incidents(self) -> list[Incident]:
        """Open and closed, newest first, but for any that the disk has damaged."""
        closed = []
        with self._open() as database:
            for (body,) in database.execute("SELECT CAST(body AS BLOB) FROM incidents") if database else []:
                with suppress(ValueError):
                    closed.append(msgspec.json.decode(body, type=Incident))
        return sorted(closed + self.state().incidents, key=lambda incident: incident.clock, reverse=True)

    def last_position(self) -> int:
        with self._open() as database:
            return (database and database.execute("SELECT max(position) FROM events").fetchone()[0]) or 0

    def events_after(self, position: int, limit: int) -> list[tuple[int, bytes]]:
        with self._open() as database:
            return select_events(database, position, limit) if database else []

    def newest_first(self, position: int) -> Iterator[tuple[int, bytes]]:
        """From that position back. Page by page, so that the daemon's writes never wait for a slow reader."""
        query = "SELECT position, CAST(body AS BLOB) FROM events WHERE position <= ? ORDER BY position DESC LIMIT ?"
        while True:
            with self._open() as database:
                rows = database.execute(query, (position, _PAGE)).fetchall()[::-1] if database else []
            if not rows:
                return
            yield from reversed(list(zip((at for at, _ in rows), salvaged([body for _, body in rows]), strict=True)))
            position = rows[0][0] - 1

    def events(self, limit: int | None = None, incident: str | None = None) -> list[bytes]:
        """The latest events as JSON, oldest first."""
        where, values = ("WHERE incident = ?", [incident]) if incident else ("", [])
        query = f"SELECT CAST(body AS BLOB) FROM events {where} ORDER BY position DESC LIMIT ?"
        with self._open() as database:
            rows = database.execute(query, [*values, limit or -1]).fetchall() if database else []
        return salvaged([body for (body,) in reversed(rows)])
