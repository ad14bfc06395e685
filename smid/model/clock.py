"""Time, as decisions see it."""

from datetime import UTC, datetime

import msgspec


class Now(msgspec.Struct, frozen=True):
    boot: str  # the kernel's boot id
    clock: float  # seconds; never steps, and goes on after a reboot from where it last stood
    wall: float  # seconds since the epoch; only for people to read


def timestamp(wall: float) -> str:
    return datetime.fromtimestamp(wall, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def wall_of(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()
