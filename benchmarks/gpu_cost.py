"""What a daemon at its default pace costs a matrix product on a real, idle GPU."""

import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from statistics import mean, stdev

from real_gpu.observer import observing
from smid.model.settings import HostSettings

from .gpu import ROOT, SIDE, idle_gpu
from .rig import report

INTERVAL = float(HostSettings().interval)
TURNS = (False, True, True, False) * 2  # whether the daemon runs; in this order, so that a steady drift cancels


def seconds_each(work: Callable[[], object], seconds: float) -> float:
    start, done = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < seconds:
        work()
        done += 1
    return spent / done


def compare(work: Callable[[], object], root: Path, interval: float) -> None:
    """Each turn lasts two readings. The work goes on between turns too, so that the GPU stays as warm."""
    times: dict[bool, list[float]] = {False: [], True: []}
    seconds_each(work, 2 * interval)
    for running in TURNS:
        with observing(root, interval) if running else nullcontext() as observer:
            seconds_each(work, interval)
            if observer and not observer.status().gpus:
                raise SystemExit("nothing was measured: the daemon reads no GPU")
            times[running].append(seconds_each(work, 2 * interval))
    off = mean(times[False])
    noise = f"turns without it differ by {100 * stdev(times[False]) / off:.3f}; in percent of its time"
    report("the daemon's cost to a matrix product", noise, 100 * (mean(times[True]) / off - 1), 0.1)


def main() -> None:
    if not (gpu := idle_gpu()):
        return
    os.environ["CUDA_VISIBLE_DEVICES"] = gpu.uuid
    import torch

    a, b = (torch.randn(SIDE, SIDE, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    # It waits for each product, as a training step does, so that a stalled call into the driver shows.
    compare(lambda: (torch.mm(a, b), torch.cuda.synchronize()), ROOT.path, INTERVAL)


if __name__ == "__main__":
    main()
