"""What the pods seen so far say about the next ones. Nothing here looks ahead, or knows any particular workload."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .values import WHOLE, Demand

_MEMORY = 20_000  # pods; after so many, the past counts half
_MOST_PINS = 256
_MOST_SHAPES = 16
_SLACK = 0.95  # a node a little short of the mean ratio still fills up, with the leaner pods
_CHANCES = 20  # arrivals from which a sliver may find one that fits
_CONVINCING = 50  # shares to see before the table of waste counts half


class Shape(NamedTuple):
    """What decides which nodes a pod of several GPUs fits."""

    gpus: int
    cpu_milli: int
    memory_mib: int
    models: tuple[str, ...]
    owners: tuple[str, ...]


class WorkloadMix:
    def __init__(self) -> None:
        self.gpu = 0.0
        self.pinned: Counter[tuple[str, ...]] = Counter()  # GPU demand that only these models can serve
        self.waste: NDArray[np.float64] = np.zeros(WHOLE + 1)  # by a GPU's free share, what it will end up wasting
        self._cpu = self._memory = self._large = 0.0
        self._shapes: dict[Shape, float] = {}  # the GPU demand of the latest ones, the oldest first
        self._sizes = np.zeros(WHOLE + 1)
        self._pods = self._shares = 0
        self._rebuild_at = 1

    def see(self, demand: Demand) -> None:
        if not demand.gpus or not demand.share:
            return
        gpu = demand.gpus * demand.share
        self.gpu += gpu
        self._cpu += demand.cpu_milli
        self._memory += demand.memory_mib
        if demand.models and (demand.models in self.pinned or len(self.pinned) < _MOST_PINS):
            self.pinned[demand.models] += gpu
        if demand.gpus > 1 and not demand.shared:
            self._large += gpu
            shape = Shape(demand.gpus, demand.cpu_milli, demand.memory_mib, demand.models, demand.owners)
            self._shapes[shape] = self._shapes.pop(shape, 0) + gpu
            if len(self._shapes) > _MOST_SHAPES:
                del self._shapes[next(iter(self._shapes))]
        if demand.shared:
            self._sizes[demand.share] += 1
            self._shares += 1
            if self._shares >= self._rebuild_at:
                self._rebuild_at = self._shares + min(self._shares, 500)
                self.waste = _waste(self._sizes) * self._shares / (self._shares + _CONVINCING)
        self._pods += 1
        if self._pods % _MEMORY == 0:
            self.gpu, self._cpu, self._memory = self.gpu / 2, self._cpu / 2, self._memory / 2
            self._sizes /= 2
            self._large /= 2
            self._shapes = {shape: gpu / 2 for shape, gpu in self._shapes.items()}
            self.pinned = Counter({models: gpu // 2 for models, gpu in self.pinned.items() if gpu > 1})

    def large_parts(self) -> list[tuple[Demand, float]]:
        """Pods of several GPUs, each with its part of all GPU demand. The latest stand in for those forgotten."""
        scale = self._large / self.gpu / sum(self._shapes.values()) if self._shapes else 0
        return [(Demand(**shape._asdict()), gpu * scale) for shape, gpu in self._shapes.items()]

    @property
    def cpu_per_gpu(self) -> float:
        return _SLACK * self._cpu / self.gpu if self.gpu else 0.0

    @property
    def memory_per_gpu(self) -> float:
        return _SLACK * self._memory / self.gpu if self.gpu else 0.0


def _waste(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """A gap either stays, or takes one of the shares that fit it and is then a smaller gap."""
    sizes = np.flatnonzero(counts)
    odds = counts[sizes] / counts.sum()
    fits = np.cumsum(odds)
    waste = np.arange(WHOLE + 1, dtype=np.float64)
    for free in range(int(sizes[0]), WHOLE + 1):
        known = int(np.searchsorted(sizes, free, side="right"))
        filled = 1 - max(0.0, 1 - fits[known - 1]) ** _CHANCES
        waste[free] = (1 - filled) * free + filled * (odds[:known] @ waste[free - sizes[:known]]) / fits[known - 1]
    return waste
