"""A simulation: Alibaba's openb trace, by the protocol of "Beware of Fragmentation" (USENIX ATC 2023).

Pods arrive one at a time until they ask for 130% of the GPUs, and never leave. The result is the share allocated.
"""

import csv
import random
from pathlib import Path
from statistics import mean

import numpy as np
from msgspec.structs import replace

from smid.placement.files import JobSpec
from smid.placement.placer import Placer
from smid.placement.scoring.costs import take
from smid.placement.scoring.fit import refusals
from smid.placement.scoring.fleet import Fleet
from smid.placement.scoring.values import WHOLE, NodeInfo, Policy

TARGETS = {"default": 96.11, "multigpu50": 97.78, "gpushare100": 87.98, "gpuspec33": 95.8, "cpu250": 93.41}
PUBLISHED = ["default", "multigpu50", "gpushare100", "gpuspec33"]
MIXES = [*PUBLISHED, "cpu250", "cpu500", "whole", "any-share", "memory"]


def read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream))


def read_nodes(data: Path) -> list[NodeInfo]:
    return [
        NodeInfo(
            name=row["sn"],
            gpus=int(row["gpu"]),
            cpu_milli=int(row["cpu_milli"]),
            memory_mib=int(row["memory_mib"]),
            model=row["model"],
        )
        for row in read_csv(data / "openb/openb_node_list_gpu_node.csv")
    ]


def read_mix(data: Path, mix: str, rng: random.Random) -> list[JobSpec]:
    """The four published mixes, and others made here from the default one."""
    jobs = [
        JobSpec(
            name="",
            gpus=int(row["num_gpu"]) * int(row["gpu_milli"]) / WHOLE,
            cpu_milli=int(row["cpu_milli"]),
            memory_mib=int(row["memory_mib"]),
            models=row["gpu_spec"].split("|") if row.get("gpu_spec") else None,
        )
        for row in read_csv(data / f"openb/openb_pod_list_{mix if mix in PUBLISHED else 'default'}.csv")
    ]
    with_gpu, without = [job for job in jobs if job.gpus], [job for job in jobs if not job.gpus]
    if mix.startswith("cpu"):  # so many pods in a thousand have no GPU
        part = int(mix[3:]) / 1000
        return with_gpu + rng.choices(without, k=round(len(with_gpu) * part / (1 - part)))
    if mix == "whole":
        return [job for job in jobs if not 0 < job.gpus < 1]
    if mix == "any-share":
        return [replace(job, gpus=rng.randint(5, 95) / 100) if 0 < job.gpus < 1 else job for job in jobs]
    if mix == "memory":
        return [replace(job, memory_mib=job.memory_mib * 3 // 2) for job in jobs]
    return jobs


def arrivals(jobs: list[JobSpec], capacity: int, rng: random.Random) -> list[JobSpec]:
    order = rng.sample(jobs, len(jobs))
    demand = sum(job.gpus for job in order)
    while demand > 1.3 * capacity:
        demand -= order.pop(rng.randrange(len(order))).gpus
    while demand + (job := rng.choice(jobs)).gpus <= 1.3 * capacity:
        order.append(job)
        demand += job.gpus
    return [replace(job, name=str(number)) for number, job in enumerate(order)]


def best_fit(fleet: Fleet, job: JobSpec) -> bool:
    """The baseline: the node with the least left over, in GPU and CPU alike."""
    demand, rows = job.demand(Policy.COMPACT), fleet.all_rows()
    rows = rows[refusals(fleet, demand, rows) == 0]
    if len(rows):
        left = fleet.gpu[rows] / fleet.gpu_total.max() + fleet.cpu[rows] / fleet.cpu_total.max()
        take(fleet, job.name, demand, rows[np.argmin(left)])
    return bool(len(rows))


def run(data: Path, mix: str, policy: str, seed: int) -> tuple[float, float]:
    """The percentage of GPUs allocated, and that of the 8-GPU pods placed until 95% of capacity has arrived."""
    rng, nodes = random.Random(seed), read_nodes(data)
    capacity, fleet = sum(node.gpus for node in nodes), Fleet(nodes)
    placer = Placer(fleet, Policy.COMPACT if policy == "best-fit" else Policy(policy))
    arrived = allocated = 0.0
    large = []
    for job in arrivals(read_mix(data, mix, rng), capacity, rng):
        placed = best_fit(fleet, job) if policy == "best-fit" else placer.place(job)["placed"]
        arrived += job.gpus
        allocated += job.gpus * placed
        if job.gpus == 8 and arrived <= 0.95 * capacity:
            large.append(placed)
    return 100 * allocated / capacity, 100 * mean(large) if large else float("nan")
