import os
import threading

import psutil
import pytest

from smid.demo.host import NICS
from smid.host.local import LocalHost
from smid.model.reading import Unknown
from smid.model.settings import Expected, HostSettings, Seconds
from smid.model.snapshot import Capacity, Folder, Place
from tests.health.bench import Bench, catalog
from tests.lab.tree import Tree

GIB = 1 << 30
HOST = {
    "capacity": Capacity(cpus=224, memory=2015 * GIB),
    "places": (
        Place(id="/home", folder=Folder(mounted=True, free=50 * GIB)),
        Place(id="/data", folder=Folder(mounted=False, free=GIB)),
        Place(id="/stale", folder=Unknown("Stale file handle")),
    ),
}


def expecting(**expect):
    return Bench(expect=expect).set(**HOST).driver(driver_version="570.86.15")


def test_a_host_as_its_order_form_describes_it_is_healthy():
    expect = {"cpus": 224, "memory_gib": 2048, "port_gbps": 400, "mounts": ["/home"], "free_gib": {"/home": 50}}
    assert expecting(**expect, driver="570").look(600).verdict == "healthy"
    assert expecting(driver="570.86.15").look().verdict == "healthy"


@pytest.mark.parametrize(
    ("expect", "found"),
    [
        ({"cpus": 256}, ("cpus-too-few", "", "faulty")),
        ({"memory_gib": 2112}, ("memory-too-little", "", "faulty")),
        ({"port_gbps": 800}, ("port-rate-unexpected", NICS[0], "degraded")),
        ({"driver": "570.8"}, ("driver-version-unexpected", "nvidia", "degraded")),
        ({"mounts": ["/data"]}, ("mount-missing", "/data", "faulty")),
        ({"mounts": ["/stale"]}, ("mount-unresponsive", "/stale", "faulty")),
        ({"free_gib": {"/home": 51}}, ("free-space-low", "/home", "degraded")),
    ],
)
def test_an_unmet_expectation_counts_until_the_settings_drop_it(expect, found):
    bench = expecting(**expect).look(130)
    assert bench.found[0] == found
    bench.catalog = catalog()
    assert bench.mend().restart().look(70).found == []


def test_the_expectations_are_read_from_the_host(smid):
    for folder in ("home", "data", "auto"):
        smid.tree.write(f"{folder}/file", "")
    smid.tree.write("proc/1/mountinfo", "9 1 0:9 / /home rw - nfs4 a:/h rw\n8 1 0:8 / /auto rw - autofs systemd-1 rw")
    mounts = ["/home/", "/data", "/auto", "/gone"]
    smid.configure(expect={"cpus": os.cpu_count(), "memory_gib": 0.1, "mounts": mounts, "free_gib": {"/home": 0.001}})
    assert {it["subject"] for it in smid.json("check")["incidents"]} == {"/data", "/auto", "/gone"}
    smid.configure(expect={"cpus": os.cpu_count() + 1, "memory_gib": 1e6, "mounts": [], "free_gib": {"/home": 1e9}})
    reasons = {reason for it in smid.json("check")["incidents"] for reason in it["reasons"]}
    assert reasons == {"cpus-too-few", "memory-too-little", "free-space-low"}


@pytest.mark.slow
def test_a_mount_that_hangs_holds_up_no_other_reading(tmp_path, monkeypatch):
    tree, answers, usage = Tree(tmp_path), threading.Event(), psutil.disk_usage
    tree.write("home/file", "")
    tree.write("proc/1/mountinfo", "9 1 0:9 / /home rw - nfs4 a:/h rw")
    monkeypatch.setattr(psutil, "disk_usage", lambda path: answers.wait() if path.endswith("hung") else usage(path))
    host = LocalHost(HostSettings(root=tmp_path, deadline=Seconds(1)), expected=Expected(mounts=("/hung", "/home")))
    host.nvml_allowed = False
    hung, home = host.snapshot().places
    answers.set()
    assert ("has hung" in hung.folder.cause, home.folder.mounted) == (True, True)
