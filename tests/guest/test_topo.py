"""`smid topo` on a real kernel's sysfs."""

import json

from tests.guest.nvml import LIBRARY
from tests.guest.qemu import GPUS, HOST_BRIDGES


def test_each_gpu_shows_on_its_numa_node_behind_its_switch(daemon):
    guest = daemon.guest
    guest.run(f"systemctl stop smid && rm {LIBRARY}", timeout=180)  # sysfs alone
    devices = json.loads(guest.run("smid topo --json 2>/dev/null", timeout=180).output)["devices"]
    gpus = [device for device in devices if device["kind"] == "gpu"]
    assert [(gpu["pci"], gpu["numa"], gpu["cpus"]) for gpu in gpus] == [(GPUS[0], 0, "0"), (GPUS[1], 1, "1")]
    assert gpus[0]["links"]["GPU1"] == "SYS"
    assert not gpus[0]["problems"]
    tree = guest.run("smid topo --tree", timeout=180).output
    assert all(f"switch 0000:{bus + 1:02x}:00.0" in tree for bus in HOST_BRIDGES)
