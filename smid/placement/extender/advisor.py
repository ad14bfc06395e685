"""What the scorer tells a scheduler about one pod, whichever scheduler asks.

The scheduler has counted CPU, memory and GPUs already, from a fresher view, and a refused pod may wait minutes for its
next try. So a node that merely looks full is ranked low, and is refused only for what the scheduler cannot see.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cluster.pods import Pod
from ..cluster.tracker import Tracker
from ..scoring.costs import STANDING, costs
from ..scoring.fit import FULL, LASTING, Refusal, reason, refusals
from ..scoring.fleet import Costs, Rows
from ..scoring.gangs import NoRoom
from ..scoring.values import Standing
from .plans import WAIVED, Plans
from .wire import ScoreSheet

BEST = 10
_BANDS = {Standing.GOOD: (9, 6), Standing.DOUBTFUL: (5, 4), Standing.POOR: (3, 2), Standing.FAULTY: (1, 1)}


class Sifted(NamedTuple):
    passed: Sequence[str]
    for_now: dict[str, str]  # with the reason
    for_good: dict[str, str]  # no preemption would help


class Advisor:
    """Ask it only during a `turn`. With `fixed`, the nodes are a file's, whose sizes are never out of date."""

    def __init__(self, tracker: Tracker, fixed: bool = False) -> None:
        self.tracker = tracker
        self.plans = Plans(tracker)
        self.sheet = ScoreSheet(tracker.fleet)
        self._fleet = tracker.fleet
        self._lasting = (LASTING | Refusal.SMALL if fixed else LASTING).value
        self._recent: list[tuple[int, Sequence[str], Rows]] = []

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The tracker for one caller alone, without the picks and plans that have lapsed."""
        with self.tracker.lock:
            self.tracker.expire()
            self.plans.expire()
            yield

    def sift(self, pod: Pod, names: Sequence[str], steer: bool = True) -> Sifted:
        """With `steer`, the names are all the candidates there are, and a gang's member is left one of them."""
        if pod.daemon:
            return Sifted(names, {}, {})
        if pod.problem:
            return Sifted([], {}, dict.fromkeys(names, f"smid: {pod.problem}"))
        rows, steered = self.find(names), steer and bool(pod.gang)
        if not steered:
            self.tracker.unpick(pod.key)
        refused = self._refused(pod, rows)
        lasting = refused & self._lasting
        for_good = _reasons(names, lasting)
        if steered:
            try:
                passed = [self.plans.steer(pod, rows[rows >= 0])]
                why = f"smid: the gang's plan puts this pod on {passed[0]}"
            except NoRoom as error:
                passed, why = [], f"smid: {error}"
            rest = (name for name in names if name not in for_good and name not in passed)
            return Sifted([name for name in passed if name in names], dict.fromkeys(rest, why), for_good)
        passed = list(compress(names, (refused == 0).tobytes()))
        generation = self._fleet.generation
        self._recent = [(generation, passed, rows[refused == 0]), (generation, names, rows)]
        if steer and len(passed) == 1:  # the scheduler will not ask for scores
            self.tracker.pick(pod, passed[0])
        return Sifted(passed, _reasons(names, refused * (lasting == 0)), for_good)

    def rank(self, pod: Pod, names: Sequence[str], steer: bool = True) -> NDArray[np.int64]:
        """From 0 to 10. Only the best gets 10, and the pod counts as being there from now on."""
        rows = self.find(names)
        if steer and pod.gang:
            try:
                planned = self.plans.steer(pod, rows[rows >= 0])
            except NoRoom:
                planned = None
            return BEST * np.array([name == planned for name in names], np.int64)
        self.tracker.unpick(pod.key)
        demand, known = self.tracker.demand(pod), np.flatnonzero(rows >= 0)
        refused, standing = np.zeros(len(rows), np.uint16), np.full(len(rows), Standing.DOUBTFUL.value)
        refused[known] = refusals(self._fleet, demand, rows[known]) & ~np.uint16(WAIVED.value)
        standing[known] = self._fleet.standing(rows[known])
        fits, allowed = (rows >= 0) & (refused == 0), (refused & self._lasting) == 0
        cost = (standing + 0.5) * STANDING
        cost[fits] = costs(self._fleet, demand, rows[fits])
        scores = np.zeros(len(rows), np.int64)
        for level, (top, bottom) in _BANDS.items():
            band = allowed & (standing == level.value)
            scores[band] = bottom
            scores[band & fits] = _graded(cost[band & fits], top, bottom + ((band & ~fits).any() and top > bottom))
        if allowed.any():
            best = int(np.where(allowed, cost, np.inf).argmin())
            scores[best] = BEST
            self.tracker.pick(pod, names[best])
        return scores

    def find(self, names: Sequence[str]) -> Rows:
        """Looking names up is the dearest step, and the scheduler asks for scores of those that it has just sifted."""
        for generation, known, rows in self._recent:
            if generation == self._fleet.generation and (known is names or known == names):
                self._recent = [(generation, names, rows)]
                return rows
        self._recent = [(self._fleet.generation, names, rows := self._fleet.find(names))]
        return rows

    def _refused(self, pod: Pod, rows: Rows) -> NDArray[np.uint16]:
        """A node that the scorer has not heard of passes."""
        known, refused = rows[rows >= 0], np.zeros(len(rows), np.uint16)
        counted = np.full(len(known), self._lasting | Refusal.RESERVE.value, np.uint16)
        counted[self._fleet.impaired[known]] |= Refusal.GPU.value
        counted[self._fleet.rings[known] > 0] |= Refusal.RING.value
        if self.plans.open:
            counted[np.isin(known, self.plans.reserved_rows())] |= FULL.value
        refused[rows >= 0] = refusals(self._fleet, self.tracker.demand(pod), known) & counted
        return refused


def _reasons(names: Sequence[str], refused: np.ndarray) -> dict[str, str]:
    places = np.flatnonzero(refused)
    codes = refused[places].tolist()
    words = {code: f"smid: {reason(code)}" for code in set(codes)}
    return {names[at]: words[code] for at, code in zip(places.tolist(), codes, strict=True)}


def _graded(cost: Costs, top: int, bottom: int) -> Costs:
    if not len(cost):
        return cost
    grades: Costs = top - np.ceil((cost - cost.min()) / (np.ptp(cost) or 1) * (top - bottom))
    return grades
