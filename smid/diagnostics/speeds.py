"""Judges speeds against those of sibling GPUs, and against each GPU's own past."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

from ..model.diagnosis import Past
from ..model.gpu import Gpu
from .messages import Outcome

_SLOW = 0.9  # siblings differ by about 3%, and reruns by 2%
_MOST_NOISE = 0.6
_LEAST_FED = 0.05


class Key(NamedTuple):
    """One result."""

    gpu: Gpu
    test: str
    peer: Gpu | None = None

    @property
    def name(self) -> str:
        return f"peer-{self.peer.index}" if self.peer else self.test


class Speed(NamedTuple):
    measured: float
    expected: float | None = None
    source: str = ""  # of what is expected
    slow: bool = False


def judge_speeds(outcomes: Mapping[Key, Outcome], past: Past) -> dict[Key, Speed]:
    rates = {key: outcome.rates for key, outcome in outcomes.items() if outcome.rates}
    speeds = {}
    for group in _siblings({key: outcomes[key] for key in rates}):
        # Noise only ever slows a sample. So the best one is judged, and by less the more the samples scatter.
        scatter = min(median(rates[key]) / max(rates[key]) for key in group)
        for key in group:
            others = [median(rates[other]) for other in group if other != key]
            before = past.get(key.gpu.uuid, {}).get(key.name, [])
            marks = [(median(seen), name) for seen, name in ((others, "its siblings"), (before, "its past")) if seen]
            speeds[key] = Speed(median(rates[key]))
            if marks:
                expected, source = max(marks)
                best = max(*rates[key], median(rates[key]) / max(1 - outcomes[key].starved, _LEAST_FED))
                slow = best < expected * _SLOW * max(scatter**2, _MOST_NOISE)
                speeds[key] = Speed(median(rates[key]), expected, source, slow)
    return speeds


def _siblings(outcomes: Mapping[Key, Outcome]) -> Sequence[list[Key]]:
    """The results that should be alike.

    A GPU's links differ, by bridges or by sockets, but each GPU has the same mix. So its fastest is compared with the
    others' fastest, and so on down.
    """
    groups = defaultdict(list)
    ranks: dict[object, int] = defaultdict(int)
    for key in sorted(outcomes, key=lambda key: -median(outcomes[key].rates)):
        kind = key.test, outcomes[key].link, key.peer.name if key.peer else ""
        ranks[key.gpu.uuid, kind] += 1
        groups[key.gpu.name, kind, ranks[key.gpu.uuid, kind]].append(key)
    return list(groups.values())
