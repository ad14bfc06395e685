"""The machine around the GPUs: memory, system disks, fans and power supplies."""

from collections.abc import Iterator

from smid.health.check import Check, rule
from smid.health.seen import Seen
from smid.model.counters import CLEARED
from smid.model.findings import Action, Finding, Reason, Severity
from smid.model.text import counted

from .expected import capacity, free_space, mounts
from .host_log import CORRECTED_PER_HOUR, INFORMATIONAL, MEMORY
from .host_nvme import NVME

_EXCUSES = (INFORMATIONAL.name, CLEARED)
_FULL = 0.01  # the share left
_ROOMY = 10 << 30  # bytes; a hundredth of a very large disk is still room to work

UNCORRECTED = Reason(
    "memory-uncorrectable",
    Severity.FAULTY,
    Action.INSPECT,
    "The host's memory has had an uncorrectable error since boot.",
    "Find the DIMM with `ras-mc-ctl --errors` or in the BMC's log, and replace it.",
    after=3,  # for the log to say whether it was a mere note from the firmware
    effect="memory-error",
    symptom_of=("memory-error",),
)
NOTED = Reason(
    "memory-errors-noted",
    Severity.INFO,
    Action.NONE,
    "EDAC counts uncorrected errors that came before smid, were cleared, or may be mere notes from the firmware.",
    "`ras-mc-ctl --errors` or the BMC's log says what they were.",
)
CORRECTED = Reason(
    "memory-correctable-rate",
    Severity.DEGRADED,
    Action.INSPECT,
    "Corrected errors in the host's memory are growing fast.",
    "Replace the DIMM at the next chance.",
    steady=3600,
)
DISK_FULL = Reason(
    "disk-full",
    Severity.DEGRADED,
    Action.NONE,
    "A system disk is full.",
    "Remove old images and logs.",
    after=60,
    steady=60,
)
READ_ONLY = Reason(
    "disk-read-only",
    Severity.FAULTY,
    Action.INSPECT,
    "A system disk has turned read-only.",
    "Look for I/O errors in the kernel log, then check or replace the disk.",
    after=10,
)
FAN = Reason(
    "fan-failed", Severity.DEGRADED, Action.INSPECT, "A fan that worked has failed.", "Replace it.", after=60, steady=60
)
POWER_SUPPLY = Reason(
    "power-supply-failed",
    Severity.DEGRADED,
    Action.INSPECT,
    "A power supply has failed or lost its feed.",
    "Check its cord and its circuit, then replace it.",
    after=60,
    steady=60,
)


@rule(UNCORRECTED, NOTED, CORRECTED)
def memory(seen: Seen) -> Iterator[Finding]:
    for controller, _ in seen.each(seen.snapshot.memory, lambda controller: True):
        errors = seen.unexplained(controller, controller.uncorrected, by=_EXCUSES, old=seen.first_boot)
        # Where the firmware reports first, only its record in the log tells an error from a note.
        if errors and not controller.firmware_first:
            yield UNCORRECTED.on(controller, counted(errors, "error"))
        elif controller.uncorrected:
            yield NOTED.on(controller, counted(controller.uncorrected, "error"))
        if (grown := seen.growth(controller, "corrected", controller.corrected, 3600)) >= CORRECTED_PER_HOUR:
            yield CORRECTED.on(controller, f"{grown:,} within an hour")


@rule(READ_ONLY, DISK_FULL)
def disks(seen: Seen) -> Iterator[Finding]:
    for disk, space in seen.each(seen.snapshot.disks, lambda disk: disk.space):
        if space.read_only:
            yield READ_ONLY.on(disk)
        elif space.free < min(_FULL * space.total, _ROOMY):
            yield DISK_FULL.on(disk, f"{space.free >> 20:,} MiB left")
        elif space.free_inodes < _FULL * space.inodes:
            yield DISK_FULL.on(disk, f"{space.free_inodes:,} inodes left")


@rule(FAN, POWER_SUPPLY)
def sensors(seen: Seen) -> Iterator[Finding]:
    for sensor, ok in seen.each(seen.snapshot.sensors, lambda sensor: sensor.ok):
        # Boards have headers and bays that were never filled.
        if not ok and sensor.id in seen.baseline.sensors:
            yield (FAN if sensor.kind == "fan" else POWER_SUPPLY).on(sensor, sensor.detail)


CHECK = Check(
    "host",
    "host",
    rules=(memory, disks, sensors, capacity, mounts, free_space),
    log_rules=(MEMORY, NVME),
    suspendable=False,
)
