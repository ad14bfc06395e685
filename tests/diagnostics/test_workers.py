"""The test's processes: what keeps them from starting, and how they end."""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace

from smid.diagnostics import child
from smid.model.diagnosis import Level
from smid.model.findings import Verdict
from tests.lab.wait import until

REPOSITORY = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("call", "code", "words"),
    [
        ("cuInit", 34, "stub"),
        ("cuInit", 802, "Fabric Manager"),
        ("cuInit", 803, "does not match"),
        ("cuInit", 805, "MPS"),
        ("cuInit", 999, "nvidia_uvm"),
        ("cuDevicePrimaryCtxRetain", 46, "compute mode"),
        ("cuModuleLoadData", 221, "ptxjitcompiler"),
        ("cuModuleLoadData", 222, "cannot compile"),
        ("cuMemAlloc_v2", 2, "too little memory"),
    ],
)
def test_what_is_not_the_gpus_fault_leaves_it_untested(bench, call, code, words):
    host = bench(1)
    host.cuda.fail(call, code)
    found = host.run()
    assert (found.verdict, found.gpus[0].verdict, found.gpus[0].tests) == (Verdict.UNKNOWN, Verdict.UNKNOWN, ())
    assert not found.gpus[0].tests and words in found.summary


def test_gpus_that_cannot_be_tested_do_not_stop_the_others(bench, monkeypatch):
    host = bench(5)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    host.gpus[0] = replace(host.gpus[0], mig=True)
    host.cuda.set(1, hidden=1)
    host.cuda.set(2, architecture=60)
    host.cuda.set(3, integrated=1)
    found = host.run()
    assert found.verdict is Verdict.UNKNOWN
    for gpu, words in zip(found.gpus, ["MIG", "does not see", "Volta", "the host's", "passed"], strict=True):
        assert words in gpu.summary
    assert host.cuda.count("opened") == 1


def test_no_gpus_are_no_pass(bench):
    assert bench(0).run().verdict is Verdict.UNKNOWN


def test_libcuda_is_found_in_the_gpu_operators_root_or_not_at_all(bench):
    host = bench(1)
    library = host.cuda.library.rename(host.cuda.library.with_name("elsewhere"))
    assert host.run().verdict is Verdict.UNKNOWN
    folder = host.root / "run/nvidia/driver/usr/lib64"
    folder.mkdir(parents=True)
    library.rename(folder / "libcuda.so.580.65.06")
    (folder / "libcuda.so.1").symlink_to("/usr/lib64/libcuda.so.580.65.06")
    assert host.run().verdict is Verdict.HEALTHY


def test_the_images_links_lead_to_the_hosts_libcuda_and_its_compiler(bench, tmp_path, monkeypatch):
    host = bench(1)
    recipe = (REPOSITORY / "Containerfile").read_text().replace("\\\n", "")
    recipe = recipe.replace("/opt/nvml", str(tmp_path / "links")).replace("/host/", f"{host.root.path}/")
    subprocess.run(["sh", "-c", re.search(r"RUN (set -e; n=0.*)", recipe)[1]], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", re.search(r"LD_LIBRARY_PATH=(\S+)", recipe)[1])
    folder = host.root / "usr/lib64"
    folder.mkdir(parents=True)
    host.cuda.library.rename(folder / "libcuda.so.595.45.04")
    (folder / "libcuda.so.1").symlink_to("libcuda.so.595.45.04")
    compiler = host.nvml.library.rename(folder / "libnvidia-gpucomp.so.595.45.04")  # any library will do
    host.cuda.hang()
    with ThreadPoolExecutor() as pool:
        pool.submit(host.run)
        try:
            until(lambda: host.cuda.count("hang"))
            assert str(compiler) in Path(f"/proc/{host.cuda.holders()[0]}/maps").read_text()
        finally:
            host.cancel.set()


def test_a_gpu_that_hangs_fails_and_the_others_finish(bench, monkeypatch):
    monkeypatch.setattr(child, "PATIENCE", 5)
    host = bench(2)
    host.cuda.hang(gpu=1)
    found = host.run()
    assert [gpu.verdict for gpu in found.gpus] == [Verdict.HEALTHY, Verdict.FAULTY]
    assert "it hung" in found.summary
    assert host.cuda.holders() == []


def test_a_driver_that_never_starts_blames_no_gpu(bench, monkeypatch):
    monkeypatch.setattr(child, "START_PATIENCE", 1)
    host = bench(1)
    host.cuda.hang("cuInit")
    found = host.run()
    assert found.verdict is Verdict.UNKNOWN and "CUDA did not start" in found.summary


def test_a_worker_that_cannot_be_killed_is_left_behind_and_fails_its_gpu(bench, monkeypatch):
    host = bench(1)
    host.cuda.hang("cuMemcpyDtoH_v2")
    monkeypatch.setattr(child, "PATIENCE", 1)
    monkeypatch.setattr(child, "_EXIT_SECONDS", 0.5)
    monkeypatch.setattr(subprocess.Popen, "send_signal", lambda *_: None)
    found = host.run()
    assert host.cuda.holders()
    host.cuda.mend()
    assert found.verdict is Verdict.FAULTY and "cannot be killed" in found.gpus[0].tests[-1].summary
    until(lambda: not host.cuda.holders())


def test_a_crash_in_a_peer_copy_passes_nobody(bench):
    host = bench(3)
    host.cuda.crash("cuMemcpyPeer", gpu=0)
    assert [gpu.verdict for gpu in host.run().gpus] == [Verdict.FAULTY, Verdict.FAULTY, Verdict.UNKNOWN]


def test_cancelling_ends_even_a_worker_that_hangs(bench):
    host = bench(2)
    host.cuda.hang(gpu=0)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(host.run, Level.BURN_IN)
        until(lambda: host.cuda.count("hang"))
        host.cancel.set()
        found = running.result(child.PATIENCE / 2)
    assert (found.verdict, found.summary) == (Verdict.UNKNOWN, "the test was cancelled")
    assert host.cuda.holders() == []


def test_workers_die_with_their_parent(bench):
    host = bench(1)
    host.cuda.hang()
    script = f"""
import pathlib, threading
from smid.diagnostics.run import *
gpu = Gpu(pci="0000:18:00.0", uuid="{host.gpus[0].uuid}", index=0)
root = Root(pathlib.Path("{host.root.path}"))
diagnose(root, [gpu], Level.QUICK, past={{}}, cancel=threading.Event(), progress=print)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.DEVNULL) as parent:
        until(lambda: host.cuda.count("hang"))
        parent.kill()
    until(lambda: not host.cuda.holders())


def test_a_burn_in_lasts_as_long_as_it_is_told(bench):
    host, began = bench(1), time.monotonic()
    assert host.run(Level.BURN_IN, seconds=3).verdict is Verdict.HEALTHY
    assert time.monotonic() - began >= 3


def test_a_worker_that_cannot_be_started_is_no_pass(bench, monkeypatch):
    host = bench(1)
    monkeypatch.setattr(sys, "executable", os.devnull)
    found = host.run()
    assert found.verdict is Verdict.UNKNOWN and "could not run" in found.summary
