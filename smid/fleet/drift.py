"""Which nodes differ from their peers, those with the same model of GPU."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median_high
from typing import Any

import msgspec

from ..model.event_types import EventType
from ..model.tally import Tally
from .past import GONE_AFTER, SIGHTINGS, Past

_ALIKE = ("driver", "vbios", "nic_firmware", "kernel", "ecc", "power_limit", "port_rate", "gpus")
_AMOUNTS = {"memory_gib": ("memory", "GiB"), "gpu_memory_mib": ("gpu_memory", "MiB")}
_INVENTORIES = Tally(
    (EventType.INVENTORY,), ("node",), (("max", "time"),), ("model", *_ALIKE, *_AMOUNTS, "measured"), whole_past=True
)
TALLIES = (*SIGHTINGS, _INVENTORIES)

_ABOUT_AS_MUCH = 0.02  # firmware, kernels and drivers each keep a little memory back
_ABOUT_AS_FAST = 0.9

Facts = dict[str, dict[str, Any]]  # by node


class Difference(msgspec.Struct, frozen=True):
    node: str
    what: str
    has: str
    most_have: str
    model: str | None
    peers: int  # how many have that


class Drift(msgspec.Struct, frozen=True):
    differences: list[Difference]
    nodes: int
    without_inventory: int  # only their drivers are known, and they are compared with each other


def drift(past: Past) -> Drift:
    rows = past.rows[_INVENTORIES]
    newest = max((time for _, time, _ in rows), default=0)
    facts: Facts = {node: own for node, time, own in rows if (newest - time) / 1000 <= GONE_AFTER}
    inventoried, old = {node for node, *_ in rows}, {}
    for node, sightings in past.sightings.items():
        drivers = [(sighting.last, sighting.driver) for sighting in sightings if sighting.driver]
        if node not in inventoried and drivers and max(drivers)[0] >= (past.since or 0):
            old[node] = {"driver": max(drivers)[1]}
    models: dict[str | None, Facts] = defaultdict(dict)
    for node, own in sorted((facts | old).items()):
        models[own.get("model") and str(own["model"])][node] = own
    found = [
        Difference(node, what, has, most, model, count)
        for model, peers in models.items()
        for node, what, has, most, count in _differences(peers)
    ]
    return Drift(sorted(found, key=lambda one: (one.what, one.has, one.node)), len(facts) + len(old), len(old))


def _differences(peers: Facts) -> Iterator[tuple[str, str, str, str, int]]:
    for what in _ALIKE:
        values = {node: str(own[what]) for node, own in peers.items() if what in own}
        if len(counts := Counter(values.values())) > 1:
            most, count = counts.most_common(1)[0]
            yield from ((node, what, value, most, count) for node, value in values.items() if value != most)
    for field, (what, unit) in _AMOUNTS.items():
        amounts = _numbers({node: own.get(field) for node, own in peers.items()})
        usual = median_high(amounts.values()) if amounts else 0
        odd = {node: amount for node, amount in amounts.items() if abs(amount - usual) > _ABOUT_AS_MUCH * usual}
        yield from (
            (node, what, f"{amount:,} {unit}", f"{usual:,} {unit}", len(amounts) - len(odd))
            for node, amount in odd.items()
        )
    measured = {node: own["measured"] for node, own in peers.items() if isinstance(own.get("measured"), dict)}
    for test in {test for speeds in measured.values() for test in speeds}:
        speeds = _numbers({node: own.get(test) for node, own in measured.items()})
        usual = median_high(speeds.values()) if speeds else 0
        slow = {node: speed for node, speed in speeds.items() if speed < _ABOUT_AS_FAST * usual}
        yield from (
            (node, f"test {test}", f"{speed:.4g}", f"{usual:.4g}", len(speeds) - len(slow))
            for node, speed in slow.items()
        )


def _numbers(values: dict[str, Any]) -> dict[str, float]:
    return {node: value for node, value in values.items() if isinstance(value, int | float)}
