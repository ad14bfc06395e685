"""The share of the fleet's time that was not lost to faults, in all and day by day or week by week."""

import math
from collections.abc import Iterable

import msgspec

from .past import BUILDS, DAY, FAULTS, OUTAGES, SIGHTINGS, Past
from .waste import gpus_out

TALLIES = (*FAULTS, *OUTAGES, *SIGHTINGS, *BUILDS)

_MOST_STEPS = 90


class Step(msgspec.Struct, frozen=True):
    start: float
    faults: int
    availability: float | None  # None while there was no node


class Availability(msgspec.Struct, frozen=True):
    start: float
    end: float
    nodes: int
    faults: int
    availability: float | None
    step_seconds: int
    steps: list[Step]


def availability(past: Past) -> Availability:
    outages = [outage for outage in past.outages if outage.incident]
    still_out = {outage.node: past.end_of(outage) for outage in outages if outage.end is None}
    lives = [(first, still_out.get(node, last), 1.0) for node, (first, last) in past.lifetimes.items()]
    start = max(min((first for first, *_ in lives), default=past.now), past.since or -math.inf)
    days = (past.now - start) / DAY
    step = DAY if days <= _MOST_STEPS else 7 * DAY * math.ceil(days / 7 / _MOST_STEPS)
    count = max(1, math.ceil((past.now - start) / step))

    def by_step(stretches: Iterable[tuple[float, float, float]]) -> list[float]:
        seconds = [0.0] * count
        for first, last, weight in stretches:
            for at in range(max(0, int((first - start) // step)), min(count, int((last - start) // step) + 1)):
                seconds[at] += weight * (min(last, start + (at + 1) * step) - max(first, start + at * step))
        return seconds

    had = by_step(lives)
    lost = by_step((outage.start, past.end_of(outage), gpus_out(past, outage)[1]) for outage in outages)
    faults = [0] * count
    for fault in past.faults:
        faults[min(count - 1, max(0, int((fault.opened - start) // step)))] += fault.faulty
    steps = [Step(start + at * step, faults[at], _share(lost[at], had[at])) for at in range(count)]
    nodes = sum(last >= start for _, last, _ in lives)
    return Availability(start, past.now, nodes, sum(faults), _share(sum(lost), sum(had)), step, steps)


def _share(lost: float, had: float) -> float | None:
    return round(max(0.0, 1 - lost / had), 6) if had else None
