"""An idle daemon's memory and CPU, with its NVML process, beside a Python that does nothing."""

import subprocess
import sys
import time
from pathlib import Path

from tests.lab.kubernetes import control_plane
from tests.lab.wait import free_port

from .rig import made_up_host, report

SECONDS = 120
_WARM_UP = 12


def family(pid: int) -> list[int]:
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(member for task in tasks for child in task.read_text().split() for member in family(int(child)))]


def pss_mib(pids: list[int]) -> float:
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def cpu_seconds(pids: list[int]) -> float:
    """By each process's CPU clock, which counts its ended threads too, and is finer than the ticks in proc."""
    return sum(time.clock_gettime((~pid << 3) | 2) for pid in pids)


def idle(pid: int) -> tuple[float, float]:
    time.sleep(_WARM_UP)
    pids = family(pid)
    before = cpu_seconds(pids)
    time.sleep(SECONDS)
    return pss_mib(pids), 100 * (cpu_seconds(pids) - before) / SECONDS


def main() -> None:
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bare:
        time.sleep(1)
        print(f"a Python that does nothing: {pss_mib([bare.pid]):.1f} MiB")
        bare.communicate(b"\n")
    # One after the other, or they would share their libraries' pages and each look smaller.
    with made_up_host() as smid:
        smid.start()
        memory, cpu = idle(smid.process.pid)
        report("no outputs, memory", f"{memory:.1f} MiB (and {cpu:.2f}% of a core)", memory, 55)
    with control_plane() as kube, made_up_host() as smid:
        smid.join(kube)
        smid.configure(metrics={"listen": f"127.0.0.1:{free_port()}"})
        smid.start()
        memory, cpu = idle(smid.process.pid)
        report("Kubernetes and metrics, memory", f"{memory:.1f} MiB", memory, 85)
        report("Kubernetes and metrics, CPU", f"{cpu:.2f}% of a core", cpu, 0.3)


if __name__ == "__main__":
    main()
