"""A simulation: jobs on the 400 servers of the InfiniteHBD fault trace, placed with and without their fault history.

Either way a faulty node takes no work. The jobs are drawn from Philly's of 8 GPUs and more that last a day or
longer, and one starts whenever fewer nodes are in use than the load asks for. A fault interrupts the job on its node.
"""

import heapq
import json
import random
from collections import Counter, defaultdict
from itertools import count
from pathlib import Path
from statistics import mean, stdev
from typing import NamedTuple

import click

from benchmarks.placement_data import data_folder
from benchmarks.placement_fabric import Arrival, read_philly
from smid.model.findings import Verdict
from smid.model.vitals import Vitals
from smid.placement.scoring.fleet import Fleet
from smid.placement.scoring.gangs import NoRoom, place
from smid.placement.scoring.values import Demand, NodeInfo

NODES, DAY = 400, 86400.0
REMEMBERED = 30 * DAY  # as long as a daemon counts a fault in its vitals


class Change(NamedTuple):
    time: float
    node: str
    faults: int  # 1 as one starts, -1 as it ends, 0 as it is forgotten


def read_changes(data: Path) -> list[Change]:
    events = json.loads((data / "fault-trace/InfiniteHBD-Trace/fault_trace.json").read_text())
    changes = [
        Change(event["event_time"] * DAY, event["node_id"], 1 if event["event_type"] == "fault_start" else -1)
        for event in events
    ]
    last = max(change.time for change in changes)
    changes += [
        Change(change.time + REMEMBERED, change.node, 0)
        for change in changes
        if change.faults < 0 and change.time + REMEMBERED < last
    ]
    return sorted(changes, key=lambda change: change.time)


class Simulation:
    def __init__(self, changes: list[Change], jobs: list[Arrival], load: float, history: bool, seed: int) -> None:
        self._changes, self._jobs, self._load, self._history = changes, jobs, load, history
        self._rng = random.Random(seed)
        names = sorted({change.node for change in changes})
        names += [f"never-failed-{n}" for n in range(NODES - len(names))]
        self._rng.shuffle(names)
        self._now = 0.0
        self._fleet = Fleet((NodeInfo(name=name, gpus=8) for name in names), clock=lambda: self._now)
        self._open: Counter[str] = Counter()
        self._repaired: dict[str, list[float]] = defaultdict(list)
        self._running: dict[int, int] = {}  # their pods
        self._ends: list[tuple[float, int]] = []
        self._numbers = count()

    def interruptions(self) -> int:
        interrupted = 0
        for change in self._changes:
            self._fill()
            while self._ends[0][0] < change.time:
                self._now, number = heapq.heappop(self._ends)
                self._stop(number)
                self._fill()
            self._now = change.time
            self._apply(change)
            if change.faults > 0:
                for key in self._fleet.held_on(change.node):
                    assert isinstance(key, tuple)
                    self._stop(key[0])
                    interrupted += 1
        return interrupted

    def _apply(self, change: Change) -> None:
        self._open[change.node] += change.faults
        if change.faults < 0:
            self._repaired[change.node].append(self._now)
        recent = [time for time in self._repaired[change.node] if time + REMEMBERED > self._now]
        vitals = Vitals(faults=len(recent), last_fault=max(recent, default=None)) if self._history else None
        health = Verdict.FAULTY if self._open[change.node] > 0 else Verdict.HEALTHY
        self._fleet.put(NodeInfo(name=change.node, gpus=8, health=health, vitals=vitals))

    def _fill(self) -> None:
        while len(self._fleet.holds) < self._load * NODES:
            job, number = self._rng.choice(self._jobs), next(self._numbers)
            try:
                place(self._fleet, Demand(gpus=8), [(number, pod) for pod in range(job.pods)])
            except NoRoom:
                return
            self._running[number] = job.pods
            heapq.heappush(self._ends, (self._now + 60 * job.duration, number))

    def _stop(self, number: int) -> None:
        for pod in range(self._running.pop(number, 0)):
            self._fleet.release((number, pod))


@click.command(help=__doc__)
@click.option("--seeds", type=click.IntRange(2), default=3)
@click.option("--load", "loads", type=click.FloatRange(0.1, 1), multiple=True, default=[0.7, 0.9])
def main(seeds: int, loads: list[float]) -> None:
    changes = read_changes(data_folder())
    jobs = [job for job in read_philly(data_folder()) if job.gpus == 8 and 60 * job.duration >= DAY]
    print("load  history  jobs interrupted   s.d.")
    for load in loads:
        for history in (False, True):
            runs = [Simulation(changes, jobs, load, history, seed).interruptions() for seed in range(seeds)]
            print(
                f"{load:4.0%}  {'with' if history else 'without':7} {mean(runs):17.1f} {stdev(runs):6.1f}", flush=True
            )


if __name__ == "__main__":
    main()
