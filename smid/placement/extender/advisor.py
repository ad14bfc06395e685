"""What the scorer tells a scheduler about one pod, whichever scheduler asks.

The scheduler has counted CPU, memory and GPUs already, from a fresher view, and a refused pod may wait minutes for its
next try. So a node that merely looks full is ranked low, and is refused only for what the scheduler cannot see.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..cluster.pods import Pod
from ..cluster.rules import dislike
from ..cluster.tracker import Tracker
from ..scoring.costs import STANDING, costs
from ..scoring.fit import FULL, LASTING, Refusal, foreign, reason, refusals
from ..scoring.fleet import Costs, Mask, Rows
from ..scoring.gangs import NoRoom
from ..scoring.values import Standing
from .names import Names, Roster
from .plans import WAIVED, Plans

Scores = NDArray[np.int64]
Refusals = NDArray[np.uint16]
Number = TypeVar("Number", bound=np.integer)

BEST = 10
_HEEDED = ~np.uint16(WAIVED.value)
_TOPS, _BOTTOMS = np.array([[9, 5, 3, 1], [6, 4, 2, 1]])  # of the scores, by standing


class Sifted(NamedTuple):
    passed: Mask
    text: bytes  # their names, as JSON
    for_now: dict[str, str]  # with the reason
    for_good: dict[str, str]  # no preemption would help


class _Judged(NamedTuple):
    pod: Pod
    changes: int  # of the fleet, by then
    text: bytes
    sifted: Sifted
    rows: Rows
    refused: Refusals


class Advisor:
    """Ask it only during a `turn`. With `fixed`, the nodes are a file's, whose sizes are never out of date."""

    def __init__(
        self,
        tracker: Tracker,
        fixed: bool = False,
        catch_up: Callable[[Pod], None] = lambda pod: None,
        linger: Callable[[], bool] = lambda: False,
    ) -> None:
        self.tracker = tracker
        self._catch_up, self.linger = catch_up, linger
        self.plans = Plans(tracker)
        self.roster = Roster(tracker.fleet)
        self._fleet = tracker.fleet
        self._lasting = (LASTING | Refusal.SMALL if fixed else LASTING).value
        self._last: _Judged | None = None
        self._chosen: tuple[Pod, str] | None = None  # it is picked in the next turn, so that the answer need not wait

    @contextmanager
    def turn(self, pod: Pod | None = None) -> Iterator[None]:
        """The tracker for one caller alone, up to date for the pod that it is about to ask about."""
        if pod and pod.claims:
            self._catch_up(pod)
        with self.tracker.lock:
            if chosen := self._chosen:
                self._chosen = None
                self.tracker.pick(*chosen)
            self.tracker.expire()
            self.plans.expire()
            if pod:
                self.plans.recover()
            yield

    def settle(self) -> None:
        """Make the pick of the last answer now, and not at the cost of the next."""
        if self._chosen:
            with self.turn():
                pass

    def sift(self, pod: Pod, names: Names, steer: bool = True) -> Sifted:
        """With `steer`, the names are all the candidates there are, and a gang's member is left one of them."""
        if pod.daemon:
            return Sifted(np.ones(len(names.starts), bool), names.text, {}, {})
        if pod.problem:
            return Sifted(
                np.zeros(len(names.starts), bool), b"[]", {}, dict.fromkeys(names.all(), f"smid: {pod.problem}")
            )
        rows, steered = self.roster.find(names), steer and bool(pod.gang)
        if not steered:
            self.tracker.unpick(pod.key)
        refused = self._refusals(pod, rows)
        binding = self._binding(pod, rows, refused)
        passed = binding == 0
        places = (~passed).nonzero()[0]
        for_now, for_good = self._reasons(rows[places], binding[places])
        if steered:
            try:
                passed, for_now = rows == self._fleet.rows[self.plans.steer(pod, rows[rows >= 0])], {}
            except NoRoom as error:
                passed[:] = False
                for_now = dict.fromkeys((name for name in names.all() if name not in for_good), f"smid: {error}")
        elif steer and len(rows) - len(places) == 1:  # the scheduler will not ask for scores
            self._chosen = pod, names.at(int(passed.argmax()))
        sifted = Sifted(passed, names.only(passed), for_now, for_good)
        self._last = _Judged(pod, self._fleet.changes, names.text, sifted, rows, refused)
        return sifted

    def choose(self, pod: Pod, names: Names) -> Sifted:
        """Sift and rank in one: only the nodes with the top score pass."""
        if not (pod.daemon or pod.problem or pod.gang):
            self.tracker.unpick(pod.key)
            rows = self.roster.find(names)
            refused = self._refusals(pod, rows)
            if (allowed := self._binding(pod, rows, refused) == 0).any():
                scores = self._scores(pod, names.text, rows, refused, allowed)
                return Sifted(passed := scores == scores.max(), names.only(passed), {}, {})
        return self.sift(pod, names)

    def rank(self, pod: Pod, text: bytes, steer: bool = True) -> tuple[Rows, Scores]:
        """The named nodes' rows and scores. Only the best gets 10, and the pod counts as being there from now on."""
        if steer and pod.gang:
            rows = self.roster.find(Names.read(text))
            try:
                return rows, np.where(rows == self._fleet.rows[self.plans.steer(pod, rows[rows >= 0])], BEST, 0)
            except NoRoom:
                return rows, np.zeros(len(rows), np.int64)
        self.tracker.unpick(pod.key)
        rows, refused = self._judged(pod, text)
        return rows, self._scores(pod, text, rows, refused, (refused & self._lasting) == 0)

    def refusal(self, pod: Pod, row: int) -> int:
        """What would keep the pod off that node even if the scheduler found room there."""
        rows = np.array([row])
        return 0 if pod.daemon else int(self._binding(pod, rows, self._refusals(pod, rows))[0])

    def _judged(self, pod: Pod, text: bytes) -> tuple[Rows, Refusals]:
        """The scheduler asks for scores of the nodes that it has just had sifted, so that work is not done twice."""
        last, self._last = self._last, None
        if last and last.pod is pod and last.changes == self._fleet.changes:
            if text == last.sifted.text:
                return last.rows[last.sifted.passed], last.refused[last.sifted.passed]
            if text == last.text:
                return last.rows, last.refused
        rows = self.roster.find(Names.read(text))
        return rows, self._refusals(pod, rows)

    def _refusals(self, pod: Pod, rows: Rows) -> Refusals:
        """A node that the scorer has not heard of passes."""
        demand = self.tracker.demand(pod)
        return _of_known(rows, lambda known: refusals(self._fleet, demand, known), np.uint16(0)) & _HEEDED

    def _reasons(self, rows: Rows, refused: Refusals) -> tuple[dict[str, str], dict[str, str]]:
        """By node: those for now, and those for good."""
        found: tuple[dict[str, str], dict[str, str]] = {}, {}
        for code in set(refused.tolist()):
            names, lasting = self._fleet.names[rows[refused == code]].tolist(), code & self._lasting
            found[bool(lasting)].update(dict.fromkeys(names, f"smid: {reason(lasting or code)}"))
        return found

    def _binding(self, pod: Pod, rows: Rows, refused: Refusals) -> Refusals:
        """Those that the scheduler cannot judge better itself."""
        fleet, places = self._fleet, (refused != 0).nonzero()[0]
        at, counted = rows[places], np.zeros(len(rows), np.uint16)
        kinds = self._lasting | Refusal.RESERVE.value | fleet.impaired[at] * Refusal.GPU.value
        kinds |= (fleet.rings[at] > 0) * Refusal.RING.value
        if self.plans.open:
            kinds |= np.isin(at, self.plans.reserved_rows(pod)) * FULL.value
        counted[places] = refused[places] & kinds
        return counted

    def _scores(self, pod: Pod, text: bytes, rows: Rows, refused: Refusals, allowed: Mask) -> Scores:
        """Where the choice is the scheduler's, nodes that are equally sound get the same score, and none is picked."""
        fleet, demand = self._fleet, self.tracker.demand(pod)
        standing = _of_known(rows, fleet.standing, np.int8(Standing.DOUBTFUL.value))
        if demand.cpu_only and not pod.has_policy:
            last = standing == Standing.FAULTY.value
            if demand.any_pool and fleet.pooled:
                last |= (rows >= 0) & foreign(fleet, demand, rows)
            return np.where(last, 1, BEST - 1) * allowed
        if pod.rules.minds_pods or not allowed.any():
            return np.where(allowed, _BOTTOMS.take(standing), 0)
        scores: Scores = _TOPS.take(standing)
        unsure = ((refused != 0) | (rows < 0)).nonzero()[0]  # they look full or are unknown, if they are allowed at all
        scores[unsure] = _BOTTOMS.take(standing[unsure]) * allowed[unsure]
        best = int(scores.argmax())
        top, bottom = int(_TOPS[standing[best]]), int(_BOTTOMS[standing[best]])
        weighed = scores == top
        weighed[unsure] = False
        if len(fits := weighed.nonzero()[0]):
            cost = costs(fleet, demand, there := rows.take(fits))
            if (disliked := dislike(fleet, pod.rules)) is not None:
                cost += STANDING * disliked[there]
            best = int(fits[cheapest := cost.argmin()])
            scores[fits] = _graded(cost - cost[cheapest], top, min(top, bottom + (bottom in scores[unsure])))
        scores[best] = BEST
        self._chosen = pod, fleet.names[rows[best]] if rows[best] >= 0 else Names.read(text).at(best)
        return scores


def _of_known(rows: Rows, judge: Callable[[Rows], NDArray[Number]], unknown: Number) -> NDArray[Number]:
    if not np.count_nonzero(rows < 0):
        return judge(rows)
    found = np.full(len(rows), unknown)
    found[rows >= 0] = judge(rows[rows >= 0])
    return found


def _graded(above: Costs, top: int, bottom: int) -> Costs:
    """From what each costs more than the cheapest."""
    grades: Costs = top - np.ceil(above / (above[above.argmax()] or 1) * (top - bottom))
    return grades
