"""A message from the kernel."""

from enum import StrEnum

import msgspec


class Source(StrEnum):
    KERNEL = "kernel"
    NVML = "nvml"  # an Xid event, spelled as the start of the driver's line: "NVRM: Xid (PCI:0000:18:00.0): 79"


class LogRecord(msgspec.Struct, frozen=True):
    message: str  # from the message's first character; the lines of a long one are joined by "\n"
    sequence: int | None = None  # the kernel's number for it; in a saved log, its line number
    seconds: float | None = None  # since boot; in a saved log, on any one clock
    source: Source = Source.KERNEL
