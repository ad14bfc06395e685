"""The worker's life: refusals, hangs, crashes and letting go."""

import ctypes.util
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from smid.host.local import LocalHost
from smid.host.nvml import client
from smid.model.gpu import DriverState
from smid.model.settings import HostSettings, Seconds
from tests.lab import nvml_rig
from tests.lab.nvml import DRIVER, Code, is_running
from tests.lab.wait import stays, until

rig, start = nvml_rig.rig, nvml_rig.start
no_real_driver = pytest.mark.skipif(bool(ctypes.util.find_library("nvidia-ml")), reason="this host has a real NVML")

PARENT = """
import pathlib, sys
from smid.host.nvml.client import NvmlReader
from smid.host.root import Root
reader = NvmlReader(Root(pathlib.Path(sys.argv[1])))
print(reader.read(30).state, "pynvml" in sys.modules, reader.pid, flush=True)
input()
"""
# A killed process cannot be reaped by its parent while its tracer holds on: the nearest thing to the D state.
TRACER = "import ctypes, sys; print(ctypes.CDLL(None).ptrace(16, int(sys.argv[1]), 0, 0), flush=True); sys.stdin.read()"


def python(script, argument):
    argv = [sys.executable, "-c", script, str(argument)]
    return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def is_ok(rig):
    return rig.read().state is DriverState.OK


@pytest.mark.parametrize(
    ("code", "state"),
    [
        (Code.DRIVER_NOT_LOADED, DriverState.NOT_LOADED),
        (Code.NO_PERMISSION, DriverState.DENIED),
        (Code.UNKNOWN, DriverState.FAILED),
        (4242, DriverState.FAILED),
    ],
)
def test_a_refusal_is_named_and_clears_by_itself(rig, code, state):
    rig.fake.fail("nvmlInit", code)
    nvidia = rig.read()
    assert (nvidia.state, bool(nvidia.detail)) == (state, True)
    until(lambda: rig.reader.pid is None)
    rig.fake.mend()
    until(lambda: is_ok(rig))


@no_real_driver
def test_nvml_is_not_started_where_that_would_load_the_module(rig):
    script = """
import pathlib, sys
from smid.host.nvml.session import Session
from smid.host.root import Root
root = Root(pathlib.Path(sys.argv[1]))
root.is_real = True
print(Session(root, print).read().nvidia.state)
"""
    rig.put("proc/modules")
    rig.put("sys/bus/pci/devices/0000:18:00.0/vendor", "0x10de")
    assert python(script, rig.root.path).communicate()[0] == "not loaded\n"
    assert "opened" not in rig.fake.calls()
    rig.put("sys/module/nvidia/version", DRIVER)
    assert python(script, rig.root.path).communicate()[0] == "ok\n"


def test_a_library_that_appears_is_tried_at_the_next_read(rig):
    rig.fake.uninstall()
    nvidia = rig.read()
    assert (nvidia.state, nvidia.detail) == (DriverState.NO_LIBRARY, "libnvidia-ml.so.1 was not found")
    rig.fake.install()
    assert is_ok(rig)


@no_real_driver
@pytest.mark.parametrize("folder", ["usr/lib64", "usr/lib/aarch64-linux-gnu"])
def test_the_gpu_operators_driver_is_found(rig, folder):
    rig.fake.uninstall()
    library = rig.put(f"run/nvidia/driver/{folder}/{rig.fake.library.name}")
    shutil.copy(rig.fake.library, library)
    library.with_name("libnvidia-ml.so.1").symlink_to(f"/{folder}/{library.name}")
    nvidia = rig.read()
    assert (len(nvidia.gpus), nvidia.containerized) == (8, True)


@pytest.mark.parametrize(
    ("visible", "confined"),
    [("all", False), ("void", False), ("nvidia.com/gpu=all", False), ("0,1", True), ("none", True)],
)
def test_a_container_given_some_gpus_is_confined(rig, monkeypatch, visible, confined):
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", visible)
    assert rig.read().confined is confined


def test_an_upgrade_under_a_running_worker_gives_both_versions(rig):
    rig.put("proc/driver/nvidia/version", f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {DRIVER}  Sun Jul 27\n")
    assert is_ok(rig)
    rig.fake.fail("nvmlInit", Code.LIB_RM_VERSION_MISMATCH)
    rig.fake.install("580.95.05")
    rig.fake.trace()
    for _ in range(50):
        nvidia = rig.read()
    assert (nvidia.state, nvidia.driver_version, nvidia.library_version) == (DriverState.MISMATCH, DRIVER, "580.95.05")
    assert rig.fake.calls().count("nvmlInitWithFlags") < 10
    rig.fake.mend()
    rig.put("sys/module/nvidia/version", "580.95.05\n")
    assert is_ok(rig)


def test_a_slow_start_is_waited_for_across_reads(rig):
    rig.fake.hang("nvmlInit")
    rig.fake.trace()
    until(lambda: rig.read(0.05).state is DriverState.TIMEOUT and rig.fake.calls())
    stays(lambda: rig.read(0.05).state is DriverState.TIMEOUT, 0.5)
    assert rig.read(0.05).starting
    rig.fake.mend()
    assert is_ok(rig)
    assert rig.fake.calls().count("nvmlInitWithFlags") == 1


@pytest.mark.parametrize("interval", [15, 60])
def test_an_answer_that_just_missed_its_snapshot_serves_the_next(rig, monkeypatch, interval):
    """Or a driver that is always a little late would never be seen to answer."""
    host = LocalHost(HostSettings(root=rig.root.path, interval=Seconds(interval), deadline=Seconds(0.5)))
    try:
        until(lambda: host.snapshot().gpus)
        rig.fake.hang("nvmlDeviceGetPowerUsage")
        assert host.snapshot().nvidia.state is DriverState.TIMEOUT
        rig.fake.mend()
        until(lambda: host._nvml._child.answer)
        rig.fake.hang("nvmlDeviceGetPowerUsage")
        monkeypatch.setattr(client, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + interval + 1))
        assert host.snapshot().nvidia.state is DriverState.OK
    finally:
        rig.fake.mend()
        host.close_nvml()


def test_a_hung_worker_is_ended_and_the_state_stays_timeout(start):
    rig = start(patience=3)
    until(lambda: is_ok(rig))
    hung = rig.reader.pid
    rig.fake.hang("nvmlDeviceGetPowerUsage")
    states = set()
    until(lambda: states.add(rig.read(0.1).state) or rig.reader.pid not in (hung, None))
    assert states == {DriverState.TIMEOUT}
    assert not is_running(hung)
    rig.fake.mend()
    until(lambda: is_ok(rig))


def test_a_worker_that_cannot_be_reaped_gets_no_successor(rig):
    rig.read()
    stuck = rig.reader.pid
    with python(TRACER, stuck) as tracer:
        if tracer.stdout.readline() != "0\n":
            pytest.skip("ptrace is not allowed here")
        assert not rig.reader.close(0.5)
        assert "cannot be ended" in rig.read().detail
        stays(lambda: rig.read(600).state is DriverState.TIMEOUT and rig.reader.pid == stuck, 0.5)
    until(lambda: is_ok(rig))
    assert rig.fake.calls().count("opened") == 2


def test_a_segfault_is_reported_and_backed_off_from(rig):
    rig.fake.crash("nvmlDeviceGetMemoryInfo_v2")
    assert "Segmentation fault" in rig.read().detail
    assert {rig.read().state for _ in range(50)} == {DriverState.CRASHED}
    assert rig.fake.calls().count("opened") < 10
    rig.fake.mend()
    until(lambda: is_ok(rig))


def test_closing_shuts_down_cleanly_and_a_later_read_starts_anew(start, tmp_path):
    (tmp_path / "nvidiactl").touch()
    rig = start(hold=tmp_path / "nvidiactl")
    rig.read()
    assert tmp_path / "nvidiactl" in [fd.readlink() for fd in Path(f"/proc/{rig.reader.pid}/fd").iterdir()]
    assert rig.reader.close(20)
    assert (rig.fake.calls(), rig.fake.holders(), rig.reader.pid) == (["opened", "closed"], [], None)
    assert is_ok(rig)


def test_memory_and_descriptors_stay_flat(rig):
    def soak():
        for _ in range(150):
            rig.read()
        return int(Path(f"/proc/{rig.reader.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    before = soak()
    assert soak() - before < 1 << 20
    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    for _ in range(3):
        rig.reader.close(20)
        rig.read()
    assert len(list(Path("/proc/self/fd").iterdir())) <= descriptors


def test_closing_during_a_hung_read_ends_both(rig):
    rig.read()
    rig.fake.hang("nvmlDeviceGetPowerUsage")
    rig.fake.trace()
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(rig.read)
        until(lambda: "nvmlDeviceGetPowerUsage" in rig.fake.calls())
        assert rig.reader.close(4)
        assert reading.result().state is DriverState.CLOSED
    assert (rig.reader.pid, rig.fake.holders()) == (None, [])


def test_the_worker_outlives_the_thread_that_first_read(rig):
    with ThreadPoolExecutor() as pool:
        pool.submit(rig.read).result()
    stays(lambda: is_ok(rig), 0.7)


def test_the_current_folder_cannot_shadow_the_workers_modules(rig, tmp_path, monkeypatch):
    (tmp_path / "pynvml.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    assert is_ok(rig)


def test_the_parent_never_imports_nvml_and_its_death_shuts_the_worker_down(rig):
    with python(PARENT, rig.root.path) as parent:
        state, imported, worker = parent.stdout.readline().split()
        parent.kill()
    assert (state, imported) == ("ok", "False")
    until(lambda: not is_running(worker))
    assert rig.fake.calls() == ["opened", "closed"]
