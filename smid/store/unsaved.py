"""What the database does not have yet. Outputs read it from memory, and a copy off the disk outlives a restart."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec

from ..model.incident import Incident
from ..model.state import State

MOST_WAITING = 10_000


class Place(msgspec.Struct):
    """How far an output has come."""

    position: int = 0
    dropped: int = 0


class Row(msgspec.Struct, array_like=True):
    clock: float
    incident: str | None
    body: msgspec.Raw


class Unsaved(msgspec.Struct):
    """An event has its position from the start, so it is the same to an output before and after it is stored."""

    before: int = 0  # the position that `events` follow
    events: list[Row] = []
    closed: list[Incident] = []
    places: dict[str, Place] = {}  # by output
    overflowed: int = 0  # events that there was no room for
    saved_at: float | None = None  # the clock of the stored state that all this follows

    def place(self, output: str) -> Place:
        return self.places.setdefault(output, Place())

    def drop_excess(self) -> None:
        del self.closed[:-MOST_WAITING]
        if (excess := len(self.events) - MOST_WAITING) > 0:
            end = self.before + excess
            for place in self.places.values():
                place.dropped += max(0, end - max(place.position, self.before))
                if self.before <= place.position < end:
                    place.position = end
            del self.events[:excess]
            self.before, self.overflowed = end, self.overflowed + excess

    def after(self, position: int, limit: int) -> list[tuple[int, bytes]]:
        skip = max(0, position - self.before)
        rows = self.events[skip : skip + limit]
        return [(number, bytes(row.body)) for number, row in enumerate(rows, self.before + skip + 1)]

    def follow(self, last: int, places: dict[str, Place]) -> None:
        """Go on behind the events of a database that is read for the first time. An output with a backlog goes back."""
        for output, place in self.places.items():
            stored = places.get(output, Place())
            place.position = place.position + last - self.before if stored.position == last else stored.position
            place.dropped += stored.dropped
        self.before, self.places = last, places | self.places


class _Copy(msgspec.Struct):
    state: State
    unsaved: Unsaved


def refuge_of(socket: Path) -> Path:
    """The socket's folder is in memory on most hosts, and lasts as long as the kernel log does."""
    return socket.with_name(f"{socket.name}.unsaved")


def keep(path: Path, state: bytes, unsaved: Unsaved) -> None:
    """`state` is in JSON."""
    with suppress(OSError):  # it is still in memory
        handle, draft = tempfile.mkstemp(dir=path.parent, prefix=path.name)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(msgspec.json.encode({"state": msgspec.Raw(state), "unsaved": unsaved}))
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)


def recover(path: Path, stored: State | None) -> tuple[State, Unsaved] | None:
    """The copy, unless the database has been written since."""
    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if os.fstat(file.fileno()).st_uid != os.geteuid():  # a state holds commands that smid runs
                return None
            copy = msgspec.json.decode(file.read(), type=_Copy)
    except (OSError, ValueError):
        return None
    return (copy.state, copy.unsaved) if stored is None or stored.cursor.clock == copy.unsaved.saved_at else None
