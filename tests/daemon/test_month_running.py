"""A month in the life of a real daemon, whose clocks the test moves on an hour at a time."""

import signal
import sys
import time
import urllib.request

import pytest

from tests.lab.smid import resources
from tests.lab.tiers import length
from tests.lab.wait import free_port, until

HOUR = 3600
KEPT, FIRST_LOOK, DAYS = length(usual=2, soak=5), length(usual=4, soak=10), length(usual=10, soak=30)

# Only the clocks of decisions and of people move. Deadlines keep to real time, or every read would miss its own.
LAUNCHER = """#!{python}
import os, time
def ahead(clock):
    return lambda *which: clock(*which) + int(os.readlink({link!r}))
time.time, time.clock_gettime = ahead(time.time), ahead(time.clock_gettime)
from smid.cli.main import main
main()
"""


class Calendar:
    def __init__(self, smid):
        self._smid, self._link, self._seconds = smid, smid.folder / "ahead", 0
        self._link.symlink_to("0")
        smid.program = smid.folder / "launcher"
        smid.program.write_text(LAUNCHER.format(python=sys.executable, link=str(self._link)))
        smid.program.chmod(0o755)

    def next_hour(self):
        """Returns the status of a reading in that hour."""
        self._seconds += HOUR
        self._link.with_name("next").symlink_to(str(self._seconds))
        self._link.with_name("next").replace(self._link)
        begins = time.time() + self._seconds
        return until(lambda: (status := self._smid.status())["time"] >= begins and status)


@pytest.mark.soak
def test_memory_threads_descriptors_and_disk_stay_flat_through_faults_scrapes_and_an_outage(smid, kube):
    calendar, node, port = Calendar(smid), smid.join(kube, taint=True), free_port()
    smid.tree.add_nic("mlx5_0", "0000:19:00.0")
    smid.configure(
        host={"interval": 0.05},
        store={"max_age": f"{KEPT}d"},
        metrics={"listen": f"127.0.0.1:{port}"},
        elasticsearch={"url": f"http://127.0.0.1:{free_port()}"},
        scripts=[{"name": "site", "command": ["true"], "interval": 0.5}],
    )
    smid.start()

    def cordoned():
        return bool(kube.node(node)["spec"].get("taints"))

    def footprint():
        """The least of a few looks, since a reading or a scrape that is under way holds a thread and a file."""
        [worker] = smid.nvml.holders()
        looks = [time.sleep(0.02) or (*resources(smid.process.pid), *resources(worker)) for _ in range(25)]
        return [*map(min, zip(*looks, strict=True)), (smid.folder / "state/smid.db").stat().st_size]

    for day in range(1, DAYS + 1):
        smid.nvml.set(day % 8, remap_failed=1)
        until(cordoned)
        smid.nvml.set(day % 8, remap_failed=0)
        for hour in range(24):
            smid.xid(hour % 8, 13, f"pid={day}{hour}, name=job-{day}-{hour}")
            calendar.next_hour()
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as metrics:
                assert b"smid_node_verdict" in metrics.read()
        until(lambda: not cordoned())
        if day == FIRST_LOOK:
            memory, threads, files, worker_memory, worker_threads, worker_files, disk = footprint()

    for _ in range(40):  # on a busy machine a file may be in use through every look; a leaked one is never closed
        last = footprint()
        if last[1] <= threads and last[2] <= files and last[4:6] == [worker_threads, worker_files]:
            break
    assert last[0] <= memory + 2
    assert last[3] <= worker_memory + 1
    assert last[1] <= threads
    assert last[2] <= files
    assert last[4:6] == [worker_threads, worker_files]
    assert last[6] <= disk * 1.25
    assert smid.log.read_text().count("Took the node out of service") == DAYS
    assert "elasticsearch" in smid.status()["problems"]


def test_reloads_leave_nothing_behind(smid):
    smid.configure(metrics={"listen": f"127.0.0.1:{free_port()}"})
    smid.start()

    def reload():
        count = len(smid.events("settings-reloaded"))
        smid.process.send_signal(signal.SIGHUP)
        until(lambda: len(smid.events("settings-reloaded")) > count)
        reloaded = time.time()
        until(lambda: (it := smid.status())["time"] > reloaded and it["verdict"] == "healthy")

    reload()
    _, threads, files = resources(smid.process.pid)
    for _ in range(12):
        reload()
    until(lambda: (now := resources(smid.process.pid))[1] <= threads and now[2] <= files)
    assert len(smid.nvml.holders()) == 1
