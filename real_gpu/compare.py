"""Holds smid's readings against those that nvidia-smi gave just before and just after."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import asdict

from smid.model.gpu import DRIVER, ClockEvent, Nvidia
from smid.model.reading import GAPS, UNSUPPORTED, Unknown, Value

# `nvidia-smi -q -x` has no such readings, or smid takes none from it.
NOT_COMPARED = (
    "nvlinks",
    "nvlink_errors",
    "sm_occupancy",
    "memory_bandwidth",
    "pcie_load",
    "mig_profiles",
    "mig_uuids",
    "process_memory",
)
_NO_READINGS = ("pci", "index", "inforom_pending")
_PRIVATE = ("uuid", "serial", "fabric.cluster_uuid")
_MIB = 1 << 20
# How far a number may lie outside nvidia-smi's two: so much, or such a share of them, whichever is more.
_TOLERANCES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("temperature", "temperature_margin", "memory_temperature", "memory_temperature_margin"), (3, 0)),
    **dict.fromkeys(("utilization", "memory_utilization", "fan"), (10, 0)),
    **dict.fromkeys(("sm_clock", "memory_clock"), (0, 0.05)),
    **dict.fromkeys(("memory_used", "memory_free"), (16 * _MIB, 0)),
    "memory_total": (_MIB, 0),  # nvidia-smi rounds
    "power": (5, 0.1),
    "power_limit": (0.01, 0),
}

Key = tuple[str, str]  # a GPU's address or the driver, and the name of a reading


class Difference(NamedTuple):
    subject: str
    reading: str
    smid: str
    smi: str


class Comparison(NamedTuple):
    compared: int
    differences: dict[Key, Difference]


def compare(before: Nvidia, ours: Nvidia, after: Nvidia) -> Comparison:
    sides = (_readings(ours), _readings(before), _readings(after))
    # Of a GPU that only one side has, that alone is worth saying.
    shared = {DRIVER} | set.intersection(*({gpu.pci for gpu in side.gpus} for side in (before, ours, after)))
    keys = sorted({key for side in sides for key in side if key[0] in shared or key[1] == "state"})
    compared, differences = 0, {}
    for key in keys:
        subject, name = key
        value, first, last = (side.get(key, UNSUPPORTED) for side in sides)
        if name == "memory_temperature_margin" and first == UNSUPPORTED:
            continue  # from Ada on, smid works it out from the other temperatures
        compared += any(each != UNSUPPORTED for each in (value, first, last))
        if not _agrees(name, value, first, last):
            smi = " then ".join(dict.fromkeys(_shown(name, each) for each in (first, last)))
            differences[key] = Difference(subject, name, _shown(name, value), smi)
    return Comparison(compared, differences)


def _readings(nvidia: Nvidia) -> dict[Key, object]:
    readings: dict[Key, object] = {
        (DRIVER, "driver_version"): nvidia.driver_version,
        (DRIVER, "cuda_version"): nvidia.cuda_version,
    }
    for unread in nvidia.unread:
        readings[unread.pci or f"GPU {unread.index}", "state"] = "not answering"
    for gpu in nvidia.gpus:
        readings[gpu.pci, "state"] = "answering"
        readings |= {(gpu.pci, name): value for name, value in _flat(gpu)}
    return readings


def _flat(record: Value, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in asdict(record).items():
        if name in NOT_COMPARED or name in _NO_READINGS:
            continue
        if isinstance(value, Value) and not isinstance(value, GAPS):
            yield from _flat(value, f"{name}.")
        elif name == "clock_events" and isinstance(value, int):
            yield name, hex(value & sum(ClockEvent))  # a mask has no range, and a newer driver has more bits
        else:
            yield (
                prefix + name,
                UNSUPPORTED if value is None else frozenset(value) if isinstance(value, tuple) else value,
            )


def _agrees(name: str, value: object, first: object, last: object) -> bool:
    if isinstance(value, int | float) and isinstance(first, int | float) and isinstance(last, int | float):
        least, share = _TOLERANCES.get(name, (0, 0))
        slack = max(least, share * max(first, last))
        return min(first, last) - slack <= value <= max(first, last) + slack
    return any(value == each or (isinstance(value, Unknown) and isinstance(each, Unknown)) for each in (first, last))


def _shown(name: str, value: object) -> str:
    if isinstance(value, GAPS):
        return f"unknown ({value.cause})" if isinstance(value, Unknown) else "none"
    if isinstance(value, frozenset):
        return f"[{', '.join(sorted(map(str, value)))}]"
    return "(withheld)" if name in _PRIVATE else str(value)
