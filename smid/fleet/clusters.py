"""Faults against how much there was to fail: the leaves, drivers and firmware that stand out, and each model's rate."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

import msgspec

from ..model.text import counted, listed
from .past import DAY, Build, Fault, Past, Sighting

_FEWEST_NODES = 3
_TIMES_THE_REST = 2
_FALSE_ALARMS = 0.01  # the chance that any of one kind stands out by luck alone

History = list[tuple[float, str | None]]  # from when a node had what, oldest first


class Cluster(msgspec.Struct, frozen=True):
    what: str  # leaf, driver, vbios or nic_firmware
    value: str
    faults: int
    expected: float  # at the rate of the rest of the fleet
    nodes: list[str]
    why: str


class Rate(msgspec.Struct, frozen=True):
    model: str
    gpu_years: float
    faults: int  # of any part of their nodes
    per_gpu_year: float


def clusters(past: Past) -> list[Cluster]:
    found: list[Cluster] = []
    for what, records in (
        ("leaf", past.sightings),
        ("driver", past.sightings),
        ("vbios", past.builds),
        ("nic_firmware", past.builds),
    ):
        histories = {node: _history(own, what) for node, own in records.items()}
        found += _standing_out(past, what, histories, _value_of(what, histories))
    return sorted(found, key=lambda cluster: (cluster.expected - cluster.faults, cluster.what, cluster.value))


def _history(records: Sequence[Build | Sighting], what: str) -> History:
    """A value that is seen again after a later one has come back, as in a rollback."""
    known = [record for record in records if getattr(record, what)]
    history = [(record.first, getattr(record, what)) for record in known]
    for at, record in enumerate(known):
        if outlasting := [earlier for earlier in known[:at] if earlier.last > record.last]:
            history.append((record.last, getattr(outlasting[-1], what)))
    return sorted(history, key=lambda change: change[0])


def _value_of(what: str, histories: dict[str, History]) -> Callable[[Fault], str | None]:
    """What the fault's own event says, or else what its node had then."""

    def value(fault: Fault) -> str | None:
        had = (value for since, value in reversed(histories.get(fault.node, ())) if value and since <= fault.opened)
        return getattr(fault, what, None) or next(had, None)

    return value


def _exposure(past: Past, histories: dict[str, History]) -> dict[str, float]:
    """Node-seconds, by value."""
    seconds: dict[str, float] = defaultdict(float)
    for node, history in histories.items():
        known = [(since, value) for since, value in history if value]
        ends = [since for since, _ in known[1:]] + [past.lifetimes[node][1]]
        for (since, value), end in zip(known, ends, strict=False):
            seconds[value] += past.overlap(since, end)
    return seconds


def _standing_out(
    past: Past, what: str, histories: dict[str, History], value_of: Callable[[Fault], str | None]
) -> Iterator[Cluster]:
    exposure, groups = _exposure(past, histories), defaultdict(list)
    for fault in past.faults:
        if fault.faulty and (value := value_of(fault)):
            groups[value].append(fault)
    # A fault tends to come back, so a node counts once a month: one lemon makes no cluster.
    counts = {
        value: len({(fault.node, fault.opened // (30 * DAY)) for fault in faults}) for value, faults in groups.items()
    }
    all_counts, all_exposure = sum(counts.values()), sum(exposure.values())
    for value, faults in groups.items():
        nodes, share = sorted({fault.node for fault in faults}), exposure[value] / all_exposure if all_exposure else 0
        if len(nodes) < _FEWEST_NODES or not 0 < share < 1:
            continue
        count, odds = counts[value], share / (1 - share)
        rare = _chance_of(count, all_counts, share) * len(exposure) < _FALSE_ALARMS
        if rare and count >= _TIMES_THE_REST * (all_counts - count) * odds:
            expected = (sum(map(len, groups.values())) - len(faults)) * odds
            reasons = listed((reason for reason, _ in Counter(fault.reason for fault in faults).most_common()), 3)
            why = f"{len(faults):,} faults on {counted(len(nodes), 'node')} ({reasons}); {expected:,.1f} expected"
            yield Cluster(what, value, len(faults), round(expected, 1), nodes, why)


def _chance_of(count: int, total: int, share: float) -> float:
    """That so many of the total, or more, fall into that share by luck: the binomial's tail."""
    if count <= total * share:
        return 1
    ways = math.lgamma(total + 1) - math.lgamma(count + 1) - math.lgamma(total - count + 1)
    term, chance = math.exp(ways + count * math.log(share) + (total - count) * math.log1p(-share)), 0.0
    for hits in range(count, total + 1):
        chance += term
        term *= (total - hits) / (hits + 1) * share / (1 - share)
        if term <= chance * 1e-6:
            break
    return chance


def rates(past: Past) -> list[Rate]:
    years: dict[str, float] = defaultdict(float)
    faults: Counter[str] = Counter()
    by_node = Counter(fault.node for fault in past.faults if fault.faulty)
    for node in past.builds:
        if (build := past.latest_build(node)) and build.model and build.gpus:
            years[build.model] += build.gpus * past.overlap(*past.lifetimes[node]) / (365 * DAY)
            faults[build.model] += by_node[node]
    return [
        Rate(model, round(total, 2), faults[model], round(faults[model] / total, 3))
        for model, total in sorted(years.items())
        if total >= 1  # any less, and the rate is noise
    ]
