"""The commands and the daemon on a store of a million events, beside the same on a store of a few."""

import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import msgspec

from smid.model.event import Event
from smid.model.event_types import EventType
from smid.model.settings import StoreSettings
from tests.lab.smid import Smid
from tests.lab.wait import until

from .rig import made_up_host, report

EVENTS = 1_000_000
MOST_MIB = 60
_LINE = "NVRM: Xid (PCI:0000:18:00): 13, pid=4711, name=train, Graphics Exception: ESR 0x504648=0x102000e"


def fill(smid: Smid, count: int) -> None:
    """Add that many findings of a month ago, which are well within `store.max_age`."""
    fields = {"check": "xid", "reason": "xid-13", "pci": smid.gpus[0], "lines": [_LINE], "workloads": ["job 4711"]}
    event = Event(EventType.FINDING, f"{smid.gpus[0]}: A program made an illegal access (Graphics Exception).", fields)
    body = msgspec.json.encode(event.document("gpu-17", time.time() - 30 * 86400))
    with closing(sqlite3.connect(smid.folder / "state/smid.db")) as database, database:
        [(clock,)] = database.execute("SELECT max(clock) FROM events")
        database.executemany("INSERT INTO events (clock, body) VALUES (?, ?)", [(clock, body)] * count)


def seconds(smid: Smid, *arguments: str) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        smid.do(*arguments)
        times.append(time.perf_counter() - start)
    return median(times)


def peak_mib(smid: Smid, *arguments: str) -> float:
    """As it is when the command writes its last lines."""
    with subprocess.Popen([smid.program, *arguments, "--config", smid.config], stdout=subprocess.PIPE) as command:
        assert command.stdout
        for _ in range(EVENTS - 1000):
            assert command.stdout.readline()
        status = Path(f"/proc/{command.pid}/status").read_text()
        command.stdout.read()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def fault_seconds(smid: Smid, gpu: int) -> float:
    start = time.perf_counter()
    with (smid.folder / "host/dev/kmsg").open("w") as log:
        log.write(f"4,{time.time_ns() // 1000},1,-;NVRM: Xid (PCI:{smid.gpus[gpu][:-2]}): 62, halted\n")
    while not any(incident["pci"] == smid.gpus[gpu] for incident in smid.status()["incidents"]):
        time.sleep(0.001)
    return time.perf_counter() - start


def measure(smid: Smid, verdict: str, gpus: range) -> dict[str, float]:
    """Each figure in seconds. The daemon starts last, since it cuts the store down."""
    incident = smid.json("report")["incidents"][-1]["id"]
    commands = {
        "smid events -n 1": ("events", "-n", "1"),
        "smid events --incident": ("events", "--incident", incident),
        "smid explain": ("explain", incident),
        "smid report": ("report", "-o", "-"),
    }
    figures = {name: seconds(smid, *arguments) for name, arguments in commands.items()}
    start = time.perf_counter()
    smid.start(verdict)
    figures["the daemon's start"] = time.perf_counter() - start
    faults = []
    for gpu in gpus:
        time.sleep(0.2)
        faults.append(fault_seconds(smid, gpu))
    return figures | {"a new fault": median(faults), "smid top": seconds(smid, "top")}


def main() -> None:
    with made_up_host() as smid:
        smid.start()
        fault_seconds(smid, 0)
        smid.stop()
        few = measure(smid, "faulty", range(1, 4))
        smid.stop()
        fill(smid, EVENTS)
        peak = peak_mib(smid, "events", "--json")
        report(f"memory of smid events --json, {EVENTS:,} events", f"{peak:.0f} MiB", peak / MOST_MIB, 1)
        for name, many in measure(smid, "faulty", range(4, 7)).items():
            # A fault's milliseconds may double by waiting for one cut.
            target = 5 if name == "a new fault" else 1.5
            report(name, f"{many * 1e3:.0f} ms, with a few events {few[name] * 1e3:.0f} ms", many / few[name], target)
        database = smid.folder / "state/smid.db"
        until(lambda: database.stat().st_size <= StoreSettings().max_mib << 20, 600, "the store to reach its bound")


if __name__ == "__main__":
    main()
