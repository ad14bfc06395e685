"""A simulation: Philly's jobs and made-up large gangs arrive at and leave a fabric of 10,000 GPUs.

Waiting jobs are tried oldest first, and a later one may pass one that does not fit. Nothing is reserved or preempted.
"""

import heapq
import random
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, quantiles
from typing import NamedTuple

import click
import numpy as np

from benchmarks.placement_data import data_folder
from smid.placement.scoring.costs import take
from smid.placement.scoring.explain import fragmentation
from smid.placement.scoring.fleet import Fleet
from smid.placement.scoring.gangs import NoRoom, place
from smid.placement.scoring.values import Demand, NodeInfo, PodHold, Policy, Topology
from tests.simulation.openb import read_csv

NODES, PER_LEAF, PER_SPINE = 1250, 25, 250
DAY = 1440  # the trace's times appear to be minutes
SPAN, WARM_UP = 14 * DAY, 3 * DAY
COPIES = 6  # of the trace, which alone keeps 1,100 GPUs busy
GANG_NODES, GANG_GPUS = (4, 8, 16, 32, 64), 2800  # the large gangs' sizes, and the GPUs that they ask for on average
POLICIES = ["spread", "best-fit", "compact", "compact+bestEffort"]


class Arrival(NamedTuple):
    time: float
    duration: float
    pods: int
    gpus: int  # of each


def read_philly(data: Path) -> list[Arrival]:
    jobs = []
    for row in read_csv(data / "philly/philly_jobs.csv"):
        gpus = int(row["num_gpu"])
        each = gpus if gpus <= 8 else 8 if gpus % 8 == 0 else 4
        jobs.append(Arrival(int(row["submit_time"]), int(row["duration"]), gpus // each, each))
    return jobs


def arrivals(philly: list[Arrival], rng: random.Random) -> list[Arrival]:
    """Each copy of the trace is turned by a random time. The gangs last as long as its jobs of 8 GPUs and more."""
    shifts = [rng.uniform(0, SPAN) for _ in range(COPIES)]
    jobs = [job._replace(time=(job.time + shift) % SPAN) for shift in shifts for job in philly]
    durations = [job.duration for job in philly if job.gpus == 8]
    count = round(GANG_GPUS * SPAN / (8 * mean(GANG_NODES) * mean(durations)))
    jobs += [Arrival(rng.uniform(0, SPAN), rng.choice(durations), rng.choice(GANG_NODES), 8) for _ in range(count)]
    return sorted(jobs)


def admit(fleet: Fleet, policy: str, number: int, job: Arrival) -> list[PodHold]:
    demand = Demand(gpus=job.gpus, policy=Policy.SPREAD if policy == "spread" else Policy.COMPACT)
    keys = [(number, pod) for pod in range(job.pods)]
    if (fleet.units // job.gpus).sum() < job.pods:
        return []
    if policy == "best-fit":  # each pod on the node with the fewest free GPUs that will do
        return [
            take(fleet, key, demand, int(np.where(fleet.units >= job.gpus, fleet.units, 9).argmin())) for key in keys
        ]
    near = policy.endswith("bestEffort") and job.pods > 1
    try:
        return place(fleet, demand, keys, Topology.BEST_EFFORT if near else Topology.NONE)
    except NoRoom:
        return []


class Simulation:
    def __init__(self, policy: str, jobs: list[Arrival]) -> None:
        self._policy, self._jobs = policy, jobs
        self._fleet = Fleet(
            NodeInfo(name=f"n{n}", gpus=8, leaf=f"leaf{n // PER_LEAF}", spine=f"spine{n // PER_SPINE}")
            for n in range(NODES)
        )
        self._waiting: dict[tuple[int, int], deque[int]] = {}  # by shape: if the first does not fit, none does
        self._ends: list[tuple[float, int]] = []
        self.waits: dict[int, float] = {}
        self.leaves: list[int] = []
        self.spines: list[int] = []
        self.fragmentation: list[float] = []
        self.allocated: list[float] = []

    def run(self) -> None:
        """A round each minute, until every job has started."""
        now = arrived = 0
        while arrived < len(self._jobs) or any(self._waiting.values()):
            while self._ends and self._ends[0][0] <= now:
                number = heapq.heappop(self._ends)[1]
                for pod in range(self._jobs[number].pods):
                    self._fleet.release((number, pod))
            while arrived < len(self._jobs) and (job := self._jobs[arrived]).time <= now:
                self._waiting.setdefault((job.pods, job.gpus), deque()).append(arrived)
                arrived += 1
            self._start_waiting(now)
            if WARM_UP <= now < SPAN and now % 10 == 0:
                free = fragmentation(self._fleet)
                self.fragmentation.append((free.free - free.on_empty_nodes) / free.gpus)
                self.allocated.append(1 - free.free / free.gpus)
            now += 1

    def _start_waiting(self, now: int) -> None:
        queues = [queue for queue in self._waiting.values() if queue]
        while queues:
            queue = min(queues, key=lambda queue: queue[0])
            job = self._jobs[number := queue[0]]
            if holds := admit(self._fleet, self._policy, number, job):
                queue.popleft()
                heapq.heappush(self._ends, (now + job.duration, number))
                if job.time >= WARM_UP:
                    self._note(number, now, holds)
            if not holds or not queue:
                queues = [other for other in queues if other is not queue]

    def _note(self, number: int, now: int, holds: list[PodHold]) -> None:
        self.waits[number] = now - np.ceil(self._jobs[number].time)
        if len(holds) >= GANG_NODES[0]:
            rows = self._fleet.find([hold.node for hold in holds])
            self.leaves.append(len(set(self._fleet.leaf[rows])))
            self.spines.append(len(set(self._fleet.spine[rows])))


def figures(policy: str, jobs: list[Arrival]) -> Iterator[float]:
    (done := Simulation(policy, jobs)).run()
    gangs = [wait for number, wait in done.waits.items() if jobs[number].pods >= GANG_NODES[0]]
    yield from (100 * mean(done.allocated), 100 * mean(done.fragmentation), mean(done.waits.values()))
    yield from (mean(gangs), quantiles(gangs, n=20)[-1], mean(done.leaves), mean(done.spines))


@click.command(help=__doc__)
@click.option("--seeds", type=click.IntRange(1), default=2)
@click.option("--policy", "policies", type=click.Choice(POLICIES), multiple=True, default=POLICIES)
def main(seeds: int, policies: list[str]) -> None:
    philly = read_philly(data_folder())
    titles = ["allocated %", "scattered %", "wait, min", "gang wait", "gang p95", "leaves", "spines"]
    print(f"{'policy':20}" + "".join(f"{title:>13}" for title in titles))
    for policy in policies:
        runs = [list(figures(policy, arrivals(philly, random.Random(seed)))) for seed in range(seeds)]
        print(f"{policy:20}" + "".join(f"{mean(column):13.2f}" for column in zip(*runs, strict=True)), flush=True)


if __name__ == "__main__":
    main()
