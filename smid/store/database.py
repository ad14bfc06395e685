"""The daemon's side of the store: state, incidents and events in one SQLite file."""

import fcntl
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
from .reader import FILE_NAME, load_state
from .schema import migrate

_TRIM_ROWS = 500


class StoreError(Exception):
    """The store cannot be used just now: the disk is full, read-only or failing."""


def _lock(folder: Path) -> int:
    """Held until the process ends, however it ends. Only the owner can open it, so only the owner can block it."""
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder / "lock", os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(handle)
        raise SmidError(f"another smid daemon is using {folder}") from None
    return handle


class Store:
    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self.set_aside: Path | None = None  # where a corrupt database was moved to
        self._mutex = threading.Lock()
        self._written: dict[str, bytes] = {}
        try:
            self._lock = _lock(folder)
            try:
                self.state = self._open()
            except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
                if isinstance(error, sqlite3.OperationalError):
                    raise
                self._move_aside()
                self.state = self._open()
        except (OSError, sqlite3.Error) as error:
            raise SmidError(f"cannot keep state in {folder}: {error}") from error

    def _open(self) -> State:
        self._database = sqlite3.connect(self.path, timeout=0.2, check_same_thread=False)
        self._database.execute("PRAGMA auto_vacuum = INCREMENTAL")
        migrate(self._database)
        self._database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; "
            "PRAGMA journal_size_limit = 4194304; PRAGMA cache_size = -512;"
        )
        return load_state(self._database)

    def _move_aside(self) -> None:
        self._database.close()
        self.set_aside = self.path.with_name(f"{FILE_NAME}.corrupt-{time.time_ns()}")
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                Path(f"{self.path}{suffix}").rename(f"{self.set_aside}{suffix}")

    def close(self) -> None:
        with suppress(StoreError), self._transaction() as database:
            # A reader without write access cannot open a closed database that is still in WAL mode.
            database.execute("PRAGMA journal_mode = DELETE")
        with self._mutex:
            self._database.close()
        os.close(self._lock)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._mutex, self._database:
                yield self._database
        except sqlite3.Error as error:
            raise StoreError(f"{self.path}: {error}") from error

    def save(self, state: State, closed: Iterable[Incident], documents: Iterable[dict[str, Any]]) -> None:
        """One transaction, so the log cursor never runs ahead of what its records caused."""
        encode, clock = msgspec.json.encode, state.cursor.clock
        parts = {name: encode(getattr(state, name)) for name in State.__struct_fields__}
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
        self._written = parts

    def trim(self, limits: StoreSettings, clock: float) -> int:
        """Keep to the bounds of age and size, oldest first. Returns how many unsent events that cost."""
        oldest, lost = clock - limits.max_age, 0
        with self._transaction() as database:
            database.execute("DELETE FROM incidents WHERE clock < ?", (oldest,))
            young = database.execute("SELECT position FROM events WHERE clock >= ? LIMIT 1", (oldest,)).fetchone()
            lost += self._drop_events(young[0] if young else 1 << 62)
            while self._bytes_used() > limits.max_mib << 20:
                rows = database.execute("SELECT position, clock FROM events LIMIT ?", (_TRIM_ROWS,)).fetchall()
                if not rows:
                    break
                lost += self._drop_events(rows[-1][0] + 1)
                database.execute("DELETE FROM incidents WHERE clock <= ?", (rows[-1][1],))
        with self._transaction() as database:
            database.executescript("PRAGMA incremental_vacuum")
        return lost

    def _bytes_used(self) -> int:
        query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"  # noqa: E501
        return int(self._database.execute(query).fetchone()[0])

    def _drop_events(self, before: int) -> int:
        lost = 0
        for output, position in self._database.execute("SELECT output, position FROM cursors").fetchall():
            query = "SELECT count(*) FROM events WHERE position > ? AND position < ?"
            if unsent := self._database.execute(query, (position, before)).fetchone()[0]:
                self._database.execute("UPDATE cursors SET dropped = dropped + ? WHERE output = ?", (unsent, output))
                lost = max(lost, unsent)
        self._database.execute("DELETE FROM events WHERE position < ?", (before,))
        return lost

    def keep_cursors(self, outputs: Iterable[str]) -> None:
        """Forget outputs that were taken out of the settings, or their events would count as lost."""
        names = list(outputs)
        with self._transaction() as database:
            database.execute(f"DELETE FROM cursors WHERE output NOT IN ({','.join('?' * len(names))})", names)

    def open_cursor(self, output: str) -> int:
        with self._transaction() as database:
            database.execute("INSERT OR IGNORE INTO cursors (output, position) VALUES (?, 0)", (output,))
        return self._number("SELECT position FROM cursors WHERE output = ?", output)

    def move_cursor(self, output: str, position: int) -> None:
        with self._transaction() as database:
            database.execute("UPDATE cursors SET position = ? WHERE output = ?", (position, output))

    def events_after(self, position: int, limit: int) -> list[tuple[int, bytes]]:
        with self._transaction() as database:
            query = "SELECT position, body FROM events WHERE position > ? ORDER BY position LIMIT ?"
            return database.execute(query, (position, limit)).fetchall()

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
