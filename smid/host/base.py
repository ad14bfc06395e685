"""What the daemon asks of a host, real or simulated."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ..model.log import LogRecord
from ..model.reading import Reading
from ..model.snapshot import Snapshot
from ..support.stop import StopFlag
from .root import Root


@dataclass(frozen=True)
class Listener:
    records: Callable[[list[LogRecord]], None]  # from the kernel; it may block, which slows the reader down
    xid: Callable[[LogRecord], None]  # from NVML; it must not block
    log_state: Callable[[Reading[bool]], None]
    gap: Callable[[int], None]
    changed: Callable[[], None]  # a device or a module came or went


class AnyHost(Protocol):
    root: Root
    simulated: bool
    nvml_allowed: bool  # while False, a snapshot leaves NVML closed

    @property
    def log_cursor(self) -> int | None:
        """The last kernel record that was read, and handed to the listener if it mattered."""

    def snapshot(self, quick: bool = False) -> Snapshot:
        """Read the host by the deadline, whatever hangs. A quick read leaves out the readers that can be slow."""

    def follow(self, keywords: tuple[str, ...], after: int | None, listener: Listener, stop: StopFlag) -> None:
        """Report what happens between snapshots, until `stop`."""

    def close_nvml(self) -> bool:
        """Let go of the GPUs until `nvml_allowed` is set again. False if the NVML process will not end."""
