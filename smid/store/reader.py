"""The store as the CLI reads it: without the daemon, without root, and without changing it."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec

from ..model.clock import timestamp
from ..model.errors import SmidError
from ..model.event_filter import EventFilter
from ..model.incident import Incident
from ..model.state import State
from . import spare
from .salvage import salvaged
from .schema import version_of

FILE_NAME = "smid.db"

_PAGE = 250
_WINDOW = 20_000  # the most events that one read looks through
_TIME = b'{"@timestamp":"'
_ANY = EventFilter()
_FAR_FUTURE = 1e11  # seconds; a later time may have no four-digit year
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
    return _salvaged(database.execute(query, (after, limit)).fetchall())


def _salvaged(rows: list[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
    return list(zip((position for position, _ in rows), salvaged([body for _, body in rows]), strict=True))


def _sieve(wanted: EventFilter) -> tuple[str, list[object]]:
    """SQL that passes every event that is wanted. It saves decoding most of the others."""
    where, values = "", list[object]()
    if wanted.incident and wanted.incident.isascii():
        where += " AND incident = ?"
        values.append(wanted.incident)
    jobs = [re.split(r"[*/ ]", pattern)[-1] for pattern in wanted.job.patterns] if wanted.job else []
    for names in ([wanted.gpu], [wanted.reason], jobs):
        if names and all(name and name.isprintable() for name in names):
            ends = {msgspec.json.encode(name)[1:] for name in names}  # each ends a string of the event's
            where += f" AND ({' OR '.join(['instr(CAST(body AS BLOB), ?)'] * len(ends))})"
            values += ends
    if wanted.since and 0 < wanted.since < _FAR_FUTURE:  # an event starts with its time, which sorts as text
        where += " AND CAST(body AS BLOB) NOT BETWEEN ? AND ?"
        values += [_TIME, _TIME + timestamp(wanted.since - 1).encode()]
    return where, values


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

    def newest_first(self, position: int, wanted: EventFilter = _ANY) -> Iterator[tuple[int, bytes]]:
        """From that position back, less most of those that are not `wanted`."""
        for page in self._pages(range(position, 0, -1), wanted):
            yield from reversed(page)

    def pages(self, after: int, last: int, wanted: EventFilter) -> Iterator[list[tuple[int, bytes]]]:
        """Oldest first, less most of those that are not `wanted`."""
        return self._pages(range(after + 1, last + 1), wanted)

    def _pages(self, positions: range, wanted: EventFilter) -> Iterator[list[tuple[int, bytes]]]:
        """Each is a short read of its own, so that the daemon's writes never wait for a slow reader."""
        where, values = _sieve(wanted)
        order = "ASC" if positions.step > 0 else "DESC"
        query = f"""SELECT position, CAST(body AS BLOB) FROM events WHERE position BETWEEN ? AND ? {where}
            ORDER BY position {order} LIMIT {_PAGE}"""
        with self._open() as database:
            first = (database and database.execute("SELECT min(position) FROM events").fetchone()[0]) or 0
        if positions.step > 0:
            positions = range(max(positions.start, first), positions.stop)
        while positions and max(positions[0], positions[-1]) >= first:
            window = positions[:_WINDOW]
            with self._open() as database:
                ends = sorted((window[0], window[-1]))
                rows = database.execute(query, (*ends, *values)).fetchall() if database else []
            positions = positions[positions.index(rows[-1][0]) + 1 if len(rows) == _PAGE else _WINDOW :]
            yield _salvaged(sorted(rows))

    def events(self, limit: int | None = None, incident: str | None = None) -> list[bytes]:
        """The latest events as JSON, oldest first."""
        where, values = ("WHERE incident = ?", [incident]) if incident else ("", [])
        query = f"SELECT CAST(body AS BLOB) FROM events {where} ORDER BY position DESC LIMIT ?"
        with self._open() as database:
            rows = database.execute(query, [*values, limit or -1]).fetchall() if database else []
        return salvaged([body for (body,) in reversed(rows)])
