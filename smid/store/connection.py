"""The daemon's connection to its database, which it gets back after damage, a lock or a bad disk."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ..model.errors import SmidError
from . import files
from .schema import version_of

_LOCKED_FOR = 5.0  # seconds; far longer than any of smid's own commands holds a lock


class StoreError(Exception):
    """The store cannot be used just now: the disk is full, read-only or failing, or the file is too new."""


class Connection:
    """For one thread at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.set_aside: list[Path] = []  # corrupt databases that nobody has been told of yet
        self.vanished = False  # the database was deleted or emptied, and nobody has been told yet
        self.made_private = False  # to shake off someone's lock, and nobody has been told yet
        self.written: dict[str, bytes] = {}  # the parts of the state that this file is known to hold
        self._locked_since: float | None = None
        self._database: sqlite3.Connection | None = None

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        if self._database and not os.access(self.path, os.F_OK):  # SQLite would write on, to a file with no name
            self._disconnect()
            self.vanished = True
        with self._recovering():
            self._database = self._database or files.connect(self.path)
            if not files.make_room_in_log(self._database, self.path):
                self._outwait_lock()
                raise StoreError(f"{self.path}: a reader keeps a transaction open")
            with self._database:
                yield self._database
        self._locked_since = None

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection | None]:
        """It needs no room on the disk. None if there is no database yet."""
        with self._recovering():
            if self._database or not os.access(self.path, os.F_OK):
                yield self._database
                return
            with closing(files.connect_without_writing(self.path)) as database:
                yield database if version_of(database) else None

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        try:
            yield
        except SmidError as error:  # a newer smid's file, which is left as it is
            raise StoreError(str(error)) from error
        except sqlite3.Error as error:
            if files.is_corrupt(error):
                self.abandon()
            elif files.is_locked(error):
                self._outwait_lock()
            elif files.code_of(error) == sqlite3.SQLITE_READONLY:
                self._disconnect()  # SQLite opened it for reading alone, and would never notice a cure
            raise StoreError(f"{self.path}: {error}") from error

    def abandon(self) -> None:
        self._disconnect()
        with suppress(OSError):
            self.set_aside.append(files.move_aside(self.path))

    def _outwait_lock(self) -> None:
        """Anyone who may read the files may lock them, and must not stop repairs or fill the disk by that."""
        now = time.monotonic()
        self._locked_since = self._locked_since or now
        if now - self._locked_since >= _LOCKED_FOR:
            self._disconnect()
            self._locked_since = None
            with suppress(OSError):
                files.make_private(self.path)
                self.made_private = True

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database, self.written = None, {}

    def close(self) -> None:
        if self._database:
            with suppress(sqlite3.Error):
                # A reader without write access cannot open a closed database that is still in WAL mode.
                self._database.execute("PRAGMA journal_mode = DELETE")
        self._disconnect()
