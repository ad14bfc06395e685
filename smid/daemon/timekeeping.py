"""The clock of decisions: the kernel's monotonic one, carried on across reboots."""

import time

from ..model.clock import Now
from ..model.state import Cursor


def _monotonic() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Clock:
    def __init__(self, cursor: Cursor, boot: str) -> None:
        self._boot = boot
        # Time spent switched off does not count, so cool-downs and pauses err on the long side.
        carried = cursor.clock - _monotonic()
        self.offset = max(cursor.offset, carried) if cursor.boot == boot else carried

    def now(self) -> Now:
        return Now(self._boot, self.offset + _monotonic(), time.time())
