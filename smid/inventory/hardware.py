"""The inventory event: what the node is made of and how it is set up, daily and at every change."""

from collections.abc import Iterable
from typing import Any

from ..model.baseline import Setup
from ..model.event import Event
from ..model.event_types import EventType
from ..model.gpu import Nvidia
from ..model.pci import Kind
from ..model.reading import value_or
from ..model.snapshot import Snapshot
from ..model.state import Inventory, State
from ..model.text import counted, listed

FIRST_INVENTORY = "First inventory"

_DAY = 86400
_WORDS = {"vbios": "VBIOS", "nic_firmware": "NIC firmware", "ecc": "ECC", "memory_gib": "memory in GiB"}


def take_inventory(snapshot: Snapshot, state: State, clock: float) -> Event | None:
    """What cannot be read just now stands as it last was, or every fault would count as a change."""
    last = state.inventory
    before = last.facts if last else {}
    facts = before | {name: value for name, value in _facts(snapshot, state).items() if value}
    if last and facts == before and clock - last.clock < _DAY:
        return None
    state.inventory = Inventory(clock, facts)
    if last and facts != before:
        changes = [_change(name, before.get(name), value) for name, value in facts.items() if before.get(name) != value]
        occasion, message = "change", f"The inventory changed: {listed(changes)}."
    else:
        occasion, title = ("daily", "Inventory") if last else ("first", FIRST_INVENTORY)
        message = f"{title}: {counted(facts.get('gpus', 0), 'GPU')}, kernel {facts.get('kernel', 'unknown')}."
    return Event(EventType.INVENTORY, message, facts | {"occasion": occasion})


def _facts(snapshot: Snapshot, state: State) -> dict[str, Any]:
    parts = sorted(state.baseline.parts.values(), key=lambda part: part.id)
    gpus = [part for part in parts if part.kind in (Kind.GPU, Kind.NPU)]
    setups = [Setup.of(gpu) for gpu in snapshot.gpus]
    nics = [nic for nic in value_or(snapshot.nics, ()) if not nic.virtual_function]
    ports = [port for nic in nics if not nic.management for port in value_or(nic.ports, ()) if port.up]
    return {
        "model": _distinct(gpu.name for gpu in gpus),
        "gpus": len(gpus),
        "driver": snapshot.nvidia.driver_version if isinstance(snapshot.nvidia, Nvidia) else None,
        "kernel": snapshot.machine.kernel,
        "chassis": snapshot.machine.serial,
        "vbios": _distinct(setup.vbios for setup in setups),
        "nic_firmware": _distinct(nic.firmware for nic in nics),
        "ecc": _distinct("on" if setup.ecc else "off" for setup in setups if setup.ecc is not None),
        "power_limit": _distinct(f"{setup.power_limit:.0f} W" for setup in setups if setup.power_limit),
        "port_rate": _distinct(f"{port.rate:g} Gb/s" for port in ports if port.rate),
        "memory_gib": round(sum(node.memory for node in value_or(snapshot.numa, ())) / 2**30),
        "gpu_memory_mib": min(filter(None, (value_or(gpu.memory_total, 0) for gpu in snapshot.accelerators)), default=0)
        >> 20,
        "measured": _slowest(state, {gpu.uuid for gpu in gpus}),
        "parts": [
            {"pci": part.id, "kind": part.kind.value, "name": part.name, "uuid": part.uuid, "serial": part.serial}
            for part in parts
            if part.uuid
        ],
    }


def _distinct(values: Iterable[str | None]) -> str:
    return ", ".join(sorted(set(filter(None, values))))


def _slowest(state: State, uuids: set[str | None]) -> dict[str, float]:
    """For each test, the lowest of the GPUs' latest speeds. The copies between pairs of GPUs count as one test."""
    slowest: dict[str, float] = {}
    for uuid, history in state.gpu_tests.items():
        latest = {result.name: result.measured for tested in history for result in tested.gpu.tests if result.measured}
        for test, speed in latest.items() if uuid in uuids else ():
            name = "peer" if test.startswith("peer-") else test
            slowest[name] = min(float(speed), slowest.get(name, float(speed)))
    return slowest


def _change(name: str, old: object, new: object) -> str:
    if name in ("parts", "measured"):
        return "its parts" if name == "parts" else "its test results"
    word = _WORDS.get(name, name.replace("_", " "))
    return f"{word} {new}, was {old}" if old else f"{word} {new}"
