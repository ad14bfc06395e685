"""What `smid doctor` goes by, and what it finds."""

from dataclasses import dataclass
from enum import StrEnum

import msgspec

from ..model.settings import Settings
from ..model.snapshot import Snapshot
from ..model.state import State
from ..model.status import Status

AS_ROOT = "Run `smid doctor` as root."


class Grade(StrEnum):
    """From the best to the worst."""

    OK = "ok"
    NOTE = "note"  # worth knowing, and as it was set up
    WARNING = "warning"  # smid does its work, with a gap
    UNKNOWN = "unknown"
    FAILING = "failing"  # smid cannot do what its settings ask


class Item(msgspec.Struct, frozen=True):
    name: str
    status: Grade
    detail: str
    mend: str = ""


@dataclass(frozen=True)
class Case:
    settings: Settings
    status: Status  # the daemon's, or else of one look at the host
    snapshot: Snapshot
    state: State
    privileged: bool  # whether this user may do all that the daemon may

    @property
    def has_daemon(self) -> bool:
        return self.status.source == "daemon"

    def trouble(self, name: str, detail: str, mend: str) -> Item:
        """For what the doctor has tried itself, and may have failed only for want of the daemon's rights."""
        if self.privileged:
            return Item(name, Grade.FAILING, detail, mend)
        return Item(name, Grade.UNKNOWN, detail, AS_ROOT)
