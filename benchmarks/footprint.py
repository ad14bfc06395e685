"""An idle daemon's memory, CPU, wake-ups and NVML calls, with its NVML process, beside a Python that does nothing."""

import subprocess
import sys
import time
from pathlib import Path

from tests.lab.kubernetes import control_plane
from tests.lab.search import running_search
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


def wake_ups(pids: list[int]) -> int:
    texts = (status.read_text() for pid in pids for status in Path(f"/proc/{pid}/task").glob("*/status"))
    return sum(int(text.partition("\nvoluntary_ctxt_switches:")[2].split()[0]) for text in texts)


def idle(pid: int, seconds: float = SECONDS) -> tuple[float, float, float]:
    """MiB, percent of a core, and wake-ups a minute."""
    time.sleep(_WARM_UP)
    pids = family(pid)
    cpu, woken = cpu_seconds(pids), wake_ups(pids)
    time.sleep(seconds)
    return pss_mib(pids), 100 * (cpu_seconds(pids) - cpu) / seconds, 60 * (wake_ups(pids) - woken) / seconds


def main() -> None:
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bare:
        time.sleep(1)
        print(f"a Python that does nothing: {pss_mib([bare.pid]):.1f} MiB")
        bare.communicate(b"\n")
    # One after the other, or they would share their libraries' pages and each look smaller.
    with made_up_host() as smid:
        smid.start()
        memory, cpu, _ = idle(smid.process.pid, 60)
        print(f"no outputs: {memory:.1f} MiB and {cpu:.2f}% of a core")
        smid.nvml.trace()
        before = len(smid.nvml.calls())
        time.sleep(60)
        print(f"NVML calls a minute, for 8 GPUs: {len(smid.nvml.calls()) - before:,}")
    with control_plane() as kube, made_up_host() as smid:
        smid.join(kube)
        smid.configure(metrics={"listen": f"127.0.0.1:{free_port()}"})
        smid.start()
        memory, cpu, woken = idle(smid.process.pid)
        report("Kubernetes and metrics, memory", "in MiB", memory, 55)
        report("Kubernetes and metrics, CPU", f"{woken:.0f} wake-ups a minute; in percent of a core", cpu, 0.1)
        smid.stop()
        with running_search() as search:
            smid.configure(elasticsearch={"url": search.url}, test={"schedule": "0 3 1 1 *"})
            smid.start()
            report("with Elasticsearch and a test schedule too, memory", "in MiB", idle(smid.process.pid, 20)[0], 75)


if __name__ == "__main__":
    main()
