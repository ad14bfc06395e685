"""The state folder: who may use it, and opening a database that may be damaged or on a failing disk."""

import errno
import fcntl
import os
import shutil
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from ..model.errors import SmidError
from .schema import migrate, version_of

MOST_LOG = 2 << 20  # bytes of write-ahead log; SQLite begins it anew at half of that, if no reader needs it
_BAD_DISK = (errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.EIO)


def lock(folder: Path) -> int | None:
    """Held until the process ends, however it ends. Only the owner can open it, so only the owner can block it.

    None if a bad disk has no room for it: the daemon must still run, and its socket keeps a second one out.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        handle = os.open(folder / "lock", os.O_RDONLY | os.O_CREAT, 0o600)
    except OSError as error:
        if error.errno in _BAD_DISK:
            return None
        raise SmidError(f"cannot keep state in {folder}: {error.strerror}") from error
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(handle)
        raise SmidError(f"another smid daemon is using {folder}") from None
    return handle


def code_of(error: sqlite3.Error) -> int:
    """SQLite's primary result code. Errors that Python's module raises by itself have none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_corrupt(error: sqlite3.Error) -> bool:
    return code_of(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_locked(error: sqlite3.Error) -> bool:
    return code_of(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


def connect(path: Path) -> sqlite3.Connection:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path, timeout=0.2, check_same_thread=False)
    try:
        version_of(database)  # before anything is written to the file of a newer smid
        database.executescript(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            f"PRAGMA wal_autocheckpoint = {MOST_LOG // 2 // 4096}; PRAGMA journal_size_limit = {MOST_LOG // 2};"
            "PRAGMA cache_size = -512;"
        )
        migrate(database)
    except BaseException:
        database.close()
        raise
    return database


def connect_without_writing(path: Path) -> sqlite3.Connection:
    """Exclusive mode keeps the index of the write-ahead log in memory, so no file has to be made."""
    database = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&vfs=unix-none", uri=True)
    database.execute("PRAGMA locking_mode = EXCLUSIVE")
    return database


def make_room_in_log(database: sqlite3.Connection, path: Path) -> bool:
    """False if the write-ahead log is at its bound, and a reader keeps it from being emptied."""
    with suppress(OSError):
        if Path(f"{path}-wal").stat().st_size >= MOST_LOG:
            return not database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    return True


def make_private(path: Path) -> None:
    """Swap a closed database for a copy that only its owner can open. Others' locks stay with the old files."""
    draft = path.with_name(f"{path.name}.copy")
    try:
        for file in filter(Path.exists, (Path(f"{path}-wal"), path)):
            draft.unlink(missing_ok=True)
            draft.touch(0o600)
            shutil.copyfile(file, draft)
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    Path(f"{path}-shm").unlink(missing_ok=True)  # only an index of the log, which SQLite makes again


def move_aside(path: Path) -> Path:
    aside = path.with_name(f"{path.name}.corrupt-{time.time_ns()}")
    for suffix in ("", "-wal", "-shm"):
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{aside}{suffix}")
    return aside
