"""The host against what `[expect]` says of it. Each rule belongs to the check of its subject."""

from collections.abc import Iterator

from smid.health.check import rule
from smid.health.seen import Seen
from smid.model.findings import Action, Finding, Reason, Severity
from smid.model.gpu import DRIVER, Nvidia
from smid.model.reading import Unknown, value_or

_GIB = 1 << 30
# The firmware and the kernel keep some of the memory that is fitted. One DIMM of 32 is more than both together.
_USABLE, _RESERVED = 0.97, _GIB
_OR_SETTINGS = "or correct [expect] in the settings."

FEW_CPUS = Reason(
    "cpus-too-few",
    Severity.FAULTY,
    Action.INSPECT,
    "The host has fewer CPUs online than the settings expect.",
    f"Check `lscpu` and the firmware's setting for SMT, {_OR_SETTINGS}",
)
LITTLE_MEMORY = Reason(
    "memory-too-little",
    Severity.FAULTY,
    Action.INSPECT,
    "The host has less memory than the settings expect.",
    f"Look in the BMC's log for a DIMM that was turned off, {_OR_SETTINGS}",
)
UNMOUNTED = Reason(
    "mount-missing",
    Severity.FAULTY,
    Action.NONE,
    "A filesystem that the settings expect is not mounted.",
    f"Mount it, {_OR_SETTINGS}",
    after=30,
    boot_grace=True,
    remote=True,
)
SILENT = Reason(
    "mount-unresponsive",
    Severity.FAULTY,
    Action.NONE,
    "A filesystem that the settings expect hangs, or answers with an error.",
    "Check its servers and the network. A stale one must be mounted again.",
    after=120,  # outlasts a file server's failover
    steady=60,
    boot_grace=True,
    remote=True,
)
LITTLE_SPACE = Reason(
    "free-space-low",
    Severity.DEGRADED,
    Action.NONE,
    "A folder has less free space than the settings expect.",
    "Remove what old jobs have left there.",
    after=60,
    steady=60,
    boot_grace=True,
)
SLOW_PORT = Reason(
    "port-rate-unexpected",
    Severity.DEGRADED,
    Action.INSPECT,
    "An RDMA port runs at a lower rate than the settings expect.",
    f"Check its cable and the switch's port, {_OR_SETTINGS}",
    after=30,
    boot_grace=True,
    remote=True,
)
OTHER_DRIVER = Reason(
    "driver-version-unexpected",
    Severity.DEGRADED,
    Action.NONE,
    "The NVIDIA driver is not of the version that the settings expect.",
    f"Install that version, {_OR_SETTINGS}",
)


@rule(FEW_CPUS, LITTLE_MEMORY)
def capacity(seen: Seen) -> Iterator[Finding]:
    expected = seen.expected
    seen.exhaustive = not (expected.cpus or expected.memory_gib)
    if found := seen.judge(seen.snapshot.capacity):
        if found.cpus < expected.cpus:
            yield FEW_CPUS.on("", f"{found.cpus} of {expected.cpus}")
        if found.memory < _USABLE * expected.memory_gib * _GIB - _RESERVED:
            yield LITTLE_MEMORY.on("", f"{found.memory // _GIB:,} of {expected.memory_gib:,g} GiB")


@rule(UNMOUNTED, SILENT)
def mounts(seen: Seen) -> Iterator[Finding]:
    seen.exhaustive = True
    for place in seen.snapshot.places:
        if place.id in seen.expected.mounts:
            folder = seen.judge(place.folder, place.id)
            if isinstance(place.folder, Unknown):
                yield SILENT.on(place, place.folder.cause)
            elif folder and not folder.mounted:
                yield UNMOUNTED.on(place)


@rule(LITTLE_SPACE)
def free_space(seen: Seen) -> Iterator[Finding]:
    seen.exhaustive = True
    for place in seen.snapshot.places:
        if (least := seen.expected.free_gib.get(place.id)) and (folder := seen.judge(place.folder, place.id)):
            if folder.free is None:
                yield LITTLE_SPACE.on(place, "there is no such folder")
            elif folder.free < least * _GIB:
                yield LITTLE_SPACE.on(place, f"{folder.free / _GIB:,.1f} of {least:,g} GiB")


@rule(SLOW_PORT)
def port_rates(seen: Seen) -> Iterator[Finding]:
    least = seen.expected.port_gbps
    seen.exhaustive = not least
    for nic in value_or(seen.snapshot.nics, ()) if least else ():
        rates = [port.rate for port in value_or(nic.ports, ()) if port.up and port.rate]
        if rates and not seen.baseline.parts.get(nic.id, nic).management:
            seen.judge(rates, nic.id)
            if min(rates) < least:
                yield SLOW_PORT.on(nic, f"{nic.name} at {min(rates):g} of {least:g} Gb/s")


@rule(OTHER_DRIVER)
def driver_version(seen: Seen) -> Iterator[Finding]:
    nvidia, expected = seen.snapshot.nvidia, seen.expected.driver
    seen.exhaustive = not expected
    if expected and isinstance(nvidia, Nvidia) and nvidia.driver_version:
        seen.judge(nvidia, DRIVER)
        if not f"{nvidia.driver_version}.".startswith(f"{expected}."):
            yield OTHER_DRIVER.on(DRIVER, f"{nvidia.driver_version}, not {expected}")
