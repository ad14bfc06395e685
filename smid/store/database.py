"""The daemon's side of the store: state, incidents and events in one SQLite file."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from ..model.errors import SmidError
from ..model.incident import Incident
from ..model.settings import StoreSettings
from ..model.state import State
from . import files, spare
from .reader import FILE_NAME, load_state, select_events

_TRIM_ROWS = 500
_LOCKED_FOR = 5.0  # seconds; far longer than any of smid's own commands holds a lock


class StoreError(Exception):
    """The store cannot be used just now: the disk is full, read-only or failing, or the file is too new."""


def _bytes_used(database: sqlite3.Connection) -> int:
    pages, free, size = (
        int(database.execute(f"PRAGMA {name}").fetchone()[0]) for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


class Store:
    """It opens whatever the disk's state, so that smid can go on watching; each use may then raise `StoreError`."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self.set_aside: list[Path] = []  # corrupt databases that nobody has been told of yet
        self.vanished = False  # the database was deleted or emptied, and nobody has been told yet
        self.forgot = False  # there was a state, and it could not be read
        self.made_private = False  # to shake off someone's lock, and nobody has been told yet
        self._locked_since: float | None = None
        self._mutex = threading.Lock()
        self._database: sqlite3.Connection | None = None
        self._written: dict[str, bytes] = {}
        self._spare = b""
        self._outputs: list[str] = []
        self._lock = files.lock(folder)
        state = self._load()
        if state is None and (state := spare.recover(folder)):
            self.vanished, self.forgot = not self.forgot, True
        self.state = state or State()

    def _load(self) -> State | None:
        try:
            with self._transaction() as database:
                if database.execute("PRAGMA quick_check(1)").fetchone() == ("ok",):
                    return load_state(database)
        except ValueError:  # it is no JSON, or no text
            pass
        except StoreError:
            if not self.set_aside:
                with suppress(OSError, SmidError, sqlite3.Error, ValueError):
                    return files.read_without_writing(self.path)
            self.forgot = True
            return None
        self._abandon()
        self.forgot = True
        return None

    def _abandon(self) -> None:
        if self._database:
            self._database.close()
        self._database, self._written = None, {}
        with suppress(OSError):
            self.set_aside.append(files.move_aside(self.path))

    def _outwait_lock(self) -> None:
        """Anyone who may read the files may lock them, and must not stop repairs and events by that."""
        now = time.monotonic()
        self._locked_since = self._locked_since or now
        if now - self._locked_since >= _LOCKED_FOR:
            if self._database:
                self._database.close()
            self._database = self._locked_since = None
            with suppress(OSError):
                files.make_private(self.path)
                self.made_private = True

    def close(self) -> None:
        with self._mutex:
            if self._database:
                with suppress(sqlite3.Error):
                    # A reader without write access cannot open a closed database that is still in WAL mode.
                    self._database.execute("PRAGMA journal_mode = DELETE")
                self._database.close()
        if self._lock is not None:
            os.close(self._lock)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._mutex:
            try:
                self._database = self._database or files.connect(self.path)
                with self._database:
                    yield self._database
            except SmidError as error:  # a newer smid's file, which is left as it is
                raise StoreError(str(error)) from error
            except sqlite3.Error as error:
                if files.is_corrupt(error):
                    self._abandon()
                elif files.is_locked(error):
                    self._outwait_lock()
                elif self._database and files.code_of(error) == sqlite3.SQLITE_READONLY:
                    self._database.close()  # SQLite opened it for reading alone, and would never notice a cure
                    self._database = None
                raise StoreError(f"{self.path}: {error}") from error

    def save(self, state: State, closed: Iterable[Incident], documents: Iterable[dict[str, Any]]) -> None:
        """One transaction, so the log cursor never runs ahead of what its records caused."""
        encode, clock = msgspec.json.encode, state.cursor.clock
        parts = {name: encode(getattr(state, name)) for name in State.__struct_fields__}
        with self._mutex:
            if self._database and not os.access(self.path, os.F_OK):  # SQLite would write on, to a file with no name
                self._database.close()
                self._database, self._written, self.vanished = None, {}, True
        with self._transaction() as database:
            database.executemany(
                "INSERT OR REPLACE INTO documents VALUES (?, ?)",
                [(name, body) for name, body in parts.items() if self._written.get(name) != body],
            )
            database.executemany(
                "INSERT OR REPLACE INTO incidents VALUES (?, ?, ?, ?)",
                [(incident.id, incident.closed, clock, encode(incident)) for incident in closed],
            )
            database.executemany(
                "INSERT INTO events (clock, incident, body) VALUES (?, ?, ?)",
                [(clock, document["smid"].get("incident"), encode(document)) for document in documents],
            )
        if not state.repair.cordoning and (copy := spare.of(state)) != self._spare:  # a cordon must not wait for it
            spare.keep(self.path.parent, copy)
            self._spare = copy
        self._written, self._locked_since = parts, None

    def trim(self, limits: StoreSettings, clock: float) -> int:
        """Keep to the bounds of age and size, oldest first. Returns how many unsent events that cost."""
        oldest, lost = clock - limits.max_age, 0
        with self._transaction() as database:
            database.execute("DELETE FROM incidents WHERE clock < ?", (oldest,))
            young = database.execute("SELECT position FROM events WHERE clock >= ? LIMIT 1", (oldest,)).fetchone()
            lost += self._drop_events(database, young[0] if young else 1 << 62)
            while _bytes_used(database) > limits.max_mib << 20:
                rows = database.execute("SELECT position, clock FROM events LIMIT ?", (_TRIM_ROWS,)).fetchall()
                if not rows:
                    break
                lost += self._drop_events(database, rows[-1][0] + 1)
                database.execute("DELETE FROM incidents WHERE clock <= ?", (rows[-1][1],))
        with self._transaction() as database:
            database.executescript("PRAGMA incremental_vacuum")
        return lost

    def _drop_events(self, database: sqlite3.Connection, before: int) -> int:
        lost = 0
        for output in self._outputs:
            database.execute("INSERT OR IGNORE INTO cursors (output, position) VALUES (?, 0)", (output,))
            query = "SELECT count(*) FROM events, cursors WHERE output = ? AND events.position > cursors.position"
            if unsent := database.execute(f"{query} AND events.position < ?", (output, before)).fetchone()[0]:
                database.execute("UPDATE cursors SET dropped = dropped + ? WHERE output = ?", (unsent, output))
                lost = max(lost, unsent)
        database.execute("DELETE FROM events WHERE position < ?", (before,))
        return lost

    def serve(self, outputs: Iterable[str]) -> None:
        """Name the outputs in use. The events that only others have not sent are no loss."""
        self._outputs = list(outputs)

    def cursor(self, output: str) -> int:
        return self._number("SELECT position FROM cursors WHERE output = ?", output)

    def move_cursor(self, output: str, position: int) -> None:
        with self._transaction() as database:
            database.execute("INSERT OR IGNORE INTO cursors (output, position) VALUES (?, 0)", (output,))
            # Never past the end: the position may be from a database that has since been set aside.
            query = "UPDATE cursors SET position = ?1 WHERE output = ?2 AND ?1 <= (SELECT max(position) FROM events)"
            database.execute(query, (position, output))
        self._locked_since = None

    def events_after(self, position: int, limit: int) -> list[tuple[int, bytes]]:
        with self._transaction() as database:
            return select_events(database, position, limit)

    def count_after(self, position: int) -> int:
        # Positions have no holes, so the ends give the count without a scan.
        first = self._number("SELECT min(position) FROM events WHERE position > ?", position)
        return self._number("SELECT max(position) FROM events") - first + 1 if first else 0

    def dropped(self, output: str) -> int:
        return self._number("SELECT dropped FROM cursors WHERE output = ?", output)

    def _number(self, query: str, *values: object) -> int:
        with self._transaction() as database:
            row = database.execute(query, values).fetchone()
        return int(row[0] or 0) if row else 0
