"""The daemon's side of the store: state, incidents and events in one SQLite file, or in memory while that fails."""

import os
import sqlite3
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from ..model.incident import Incident
from ..model.settings import StoreSettings
from ..model.state import State
from . import bounds, damage, files, spare, unsaved
from .connection import Connection, StoreError
from .reader import FILE_NAME, load_state, select_events
from .unsaved import Place, Row, Unsaved

_encode = msgspec.json.encode


class Store:
    """It opens whatever the disk's state, so that smid can go on watching; each use may then raise `StoreError`."""

    def __init__(self, folder: Path, refuge: Path | None = None) -> None:
        """`refuge` is a file off the folder's disk, for what cannot be stored."""
        self.path = folder / FILE_NAME
        self.connection = Connection(self.path)
        self.forgot = False  # there was a state, and it could not be read
        self._refuge = refuge
        self._mutex = threading.Lock()
        self._unsaved = Unsaved()
        self._unsaved_state = b""  # as of the last save, if that failed
        self._spare = b""
        self._outputs: list[str] = []
        self._closed = False
        self._unchecked: int | None = 0  # the position after which the events have not been read for damage
        self._lock = files.lock(folder)
        state = self._load()
        if refuge and (kept := unsaved.recover(refuge, state)):
            (state, self._unsaved), self.forgot = kept, False
            self._unsaved_state = _encode(state)
        elif state is None and (state := spare.recover(folder)):
            self.connection.vanished, self.forgot = not self.forgot, True
        self.state = state or State()

    def _load(self) -> State | None:
        with suppress(StoreError), self.connection.writing():
            pass  # this makes or migrates it, where the disk allows
        try:
            with self.connection.reading() as database:
                if database is None:
                    self.forgot = bool(self.connection.set_aside)
                    return None
                if damage.state_is_sound(database):
                    state = load_state(database)
                    self._catch_up(database)
                    self._unsaved.saved_at = state.cursor.clock if state else None
                    return state
        except StoreError:
            self.forgot = True
            return None
        except ValueError:  # it is no JSON, or no text
            pass
        self.connection.abandon()
        self.forgot = True
        return None

    def _catch_up(self, database: sqlite3.Connection) -> None:
        row = database.execute("SELECT seq FROM sqlite_sequence WHERE name = 'events'").fetchone()
        if row and row[0] > self._unsaved.before:
            cursors = database.execute("SELECT output, position, dropped FROM cursors")
            self._unsaved.follow(row[0], {output: Place(*place) for output, *place in cursors})

    def close(self) -> None:
        with self._mutex:
            self._closed = True
            self.connection.close()
        if self._lock is not None:
            os.close(self._lock)

    def save(self, state: State, closed: Iterable[Incident], documents: Iterable[dict[str, Any]]) -> int:
        """One transaction, so the log cursor never runs ahead of what its records caused.

        If it fails, the incidents and events wait for the next. Returns how many events were lost by waiting.
        """
        clock = state.cursor.clock
        parts = {name: _encode(getattr(state, name)) for name in State.__struct_fields__}
        rows = [Row(clock, document["smid"].get("incident"), msgspec.Raw(_encode(document))) for document in documents]
        with self._mutex:
            waiting = self._unsaved
            waiting.events += rows
            waiting.closed += closed
            try:
                self._write(parts, clock)
            except StoreError:
                waiting.drop_excess()
                self._unsaved_state = _encode(state)
                self._take_refuge()
                raise
            self._unsaved = Unsaved(waiting.before + len(waiting.events), places=waiting.places, saved_at=clock)
            if self._refuge:
                with suppress(OSError):
                    self._refuge.unlink()
            self._unsaved_state = b""
        if not state.repair.cordoning and (copy := spare.of(state)) != self._spare:  # a cordon must not wait for it
            spare.keep(self.path.parent, copy)
            self._spare = copy
        return waiting.overflowed

    def _write(self, parts: dict[str, bytes], clock: float) -> None:
        waiting = self._unsaved
        with self.connection.writing() as database:
            self._catch_up(database)
            database.executemany(
                "INSERT OR REPLACE INTO documents VALUES (?, ?)",
                [(name, body) for name, body in parts.items() if self.connection.written.get(name) != body],
            )
            database.executemany(
                "INSERT OR REPLACE INTO incidents VALUES (?, ?, ?, ?)",
                [(incident.id, incident.closed, clock, _encode(incident)) for incident in waiting.closed],
            )
            database.executemany(
                "INSERT INTO events VALUES (?, ?, ?, ?)",
                [
                    (position, row.clock, row.incident, bytes(row.body))
                    for position, row in enumerate(waiting.events, waiting.before + 1)
                ],
            )
            self._write_places(database)
        self.connection.written = parts

    def _write_places(self, database: sqlite3.Connection) -> None:
        places = [(output, place.position, place.dropped) for output, place in self._unsaved.places.items()]
        database.executemany("INSERT OR REPLACE INTO cursors VALUES (?, ?, ?)", places)

    def _take_refuge(self) -> None:
        if self._refuge:
            unsaved.keep(self._refuge, self._unsaved_state, self._unsaved)

    def tidy(self, limits: StoreSettings, clock: float) -> tuple[int, bool]:
        """One small step of keeping to the bounds, or else of looking for damage.

        Returns how many unsent events it cost, and whether more steps are due.
        """
        with self._mutex:
            places = [self._unsaved.place(output) for output in self._outputs]
            with self.connection.writing() as database:
                lost = bounds.cut(database, limits, clock, [place.position for place in places])
            if lost is None:
                return 0, self._shrink() or self._check_events()
            for place, count in zip(places, lost, strict=True):
                place.dropped += count
            if any(lost):
                with suppress(StoreError), self.connection.writing() as database:  # the loss is told even so
                    self._write_places(database)
        return max(lost, default=0), True

    def _shrink(self) -> bool:
        with suppress(StoreError), self.connection.writing() as database:
            return bounds.shrink(database)
        return False

    def _check_events(self) -> bool:
        if self._unchecked is not None:
            with self.connection.writing() as database:
                self._unchecked = damage.read_events(database, self._unchecked)
        return self._unchecked is not None

    def serve(self, outputs: Iterable[str]) -> None:
        """Name the outputs in use. The events that only others have not sent are no loss."""
        self._outputs = list(outputs)

    def move_cursor(self, output: str, position: int) -> None:
        """It never fails: a cursor that cannot be stored goes with the next save."""
        with self._mutex:
            place = self._unsaved.place(output)
            place.position = max(place.position, position)
            if self._closed:  # the files may be another daemon's by now
                return
            if self._unsaved_state:
                self._take_refuge()
                return
            with suppress(StoreError), self.connection.writing() as database:
                self._write_places(database)

    def unsent(self, output: str, limit: int) -> list[tuple[int, bytes]]:
        with self._mutex:
            position = self._unsaved.place(output).position
            if position < self._unsaved.before:
                with self.connection.reading() as database:
                    if database and (stored := select_events(database, position, limit)):
                        return stored
            return self._unsaved.after(position, limit)

    def backlog(self, output: str) -> int:
        """The ends give it without a scan. It is too high only behind a hole that an overflow has left."""
        with self._mutex:
            waiting = self._unsaved
            position, first = waiting.place(output).position, None
            if position < waiting.before:
                with self.connection.reading() as database:
                    query = "SELECT min(position) FROM events WHERE position > ?"
                    first = database.execute(query, (position,)).fetchone()[0] if database else None
            return waiting.before + len(waiting.events) - (first - 1 if first else max(position, waiting.before))

    def dropped(self, output: str) -> int:
        with self._mutex:
            return self._unsaved.place(output).dropped
