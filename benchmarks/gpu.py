"""The active tests' kernels on a real, idle GPU, beside torch on the same one."""

import importlib.util
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import pynvml

from smid.diagnostics.copies import MOST_BYTES
from smid.diagnostics.run import diagnose
from smid.host.nvml.client import NvmlReader
from smid.host.root import Root
from smid.model.diagnosis import GpuDiagnosis, Level
from smid.model.findings import Verdict
from smid.model.gpu import Gpu

ROOT = Root(Path("/"))
SIDE = 8192
COPY_BYTES = 2 << 30
SECONDS = 0.3  # as long as the quick level gives each type, so that neither side is the hotter


def run_smid(gpu: Gpu) -> tuple[GpuDiagnosis, list[float]]:
    """Its results, and the watts drawn under the sustained load."""
    pynvml.nvmlInit()
    handle, watts = pynvml.nvmlDeviceGetHandleByIndex(gpu.index), []

    def watch(_: float, stage: str) -> None:
        if stage == "sustained":
            watts.append(pynvml.nvmlDeviceGetPowerUsage(handle) / 1e3)

    return diagnose(ROOT, [gpu], Level.QUICK, past={}, cancel=threading.Event(), progress=watch).gpus[0], watts


def run_torch(gpu: Gpu, wanted: set[str]) -> dict[str, float]:
    """In the units of smid's results of the same names."""
    os.environ["CUDA_VISIBLE_DEVICES"] = gpu.uuid
    import torch

    def rate(amount: float, work: Callable[[], object]) -> float:
        times, until = [], float("inf")
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        while time.monotonic() < until or len(times) < 5:
            start.record()
            for _ in range(4):
                work()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end) / 4e3)
            until = min(until, time.monotonic() + SECONDS)  # the first loads cuBLAS
        return amount / median(times)

    source, target = (torch.randn(COPY_BYTES // 4, device="cuda") for _ in range(2))
    host, part = torch.randn(MOST_BYTES // 4).pin_memory(), source[: MOST_BYTES // 4]
    rates = {
        "device-to-device": rate(2 * COPY_BYTES / 1e9, lambda: target.copy_(source)),
        "host-to-device": rate(MOST_BYTES / 1e9, lambda: part.copy_(host, non_blocking=True)),
        "device-to-host": rate(MOST_BYTES / 1e9, lambda: host.copy_(part, non_blocking=True)),
    }
    torch.backends.cuda.matmul.allow_tf32 = True
    for name, kind in {"fp16": torch.half, "bf16": torch.bfloat16, "tf32": torch.float, "int8": torch.int8}.items():
        if f"tensor-{name}" in wanted:
            a, b = ((torch.randn(SIDE, SIDE, device="cuda") * 8).to(kind) for _ in range(2))
            multiply = torch._int_mm if name == "int8" else torch.mm
            rates[f"tensor-{name}"] = rate(2 * SIDE**3 / 1e12, lambda a=a, b=b, multiply=multiply: multiply(a, b.T))
    return rates


def report(what: str, ours: float, theirs: float, unit: str, baseline: str, target: float) -> None:
    ratio = ours / theirs
    verdict = "met" if ratio >= target else "MISSED"
    print(f"{what}: {ours:.4g} {unit}, {baseline} {theirs:.4g}; {ratio:.2f} against at least {target:g}: {verdict}")


def idle_gpu() -> Gpu | None:
    """One to measure beside torch. Without one, it says why."""
    reader = NvmlReader(ROOT)
    gpus = [gpu for gpu in reader.read(60).gpus if gpu.pids == () and gpu.mig is not True]
    reader.close(10)
    if not gpus:
        print("nothing was measured: there is no idle NVIDIA GPU here")
    elif not importlib.util.find_spec("torch"):
        print("nothing was measured: torch, the baseline, is not installed")
    else:
        return gpus[0]
    return None


def main() -> None:
    if not (gpu := idle_gpu()):
        return
    found, watts = run_smid(gpu)
    if found.verdict is not Verdict.HEALTHY:
        raise SystemExit(f"nothing was measured: {found.summary}")
    print(gpu.name)
    results = {result.name: result for result in found.tests if result.measured}
    for name, theirs in run_torch(gpu, set(results)).items():
        baseline, target = ("cuBLAS", 0.55) if name.startswith("tensor") else ("torch", 0.9)
        report(name, results[name].measured, theirs, results[name].unit, baseline, target)
    # NVML's reading is an average that lags by a second.
    report("sustained", median(watts[len(watts) // 2 :]), gpu.power_limit, "W", "the limit", 0.9)


if __name__ == "__main__":
    main()
