"""`make real-gpu` from end to end, on stand-ins for NVML, libcuda and nvidia-smi."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from smid.captures.snapshots import load_capture
from tests.lab.install import need_debian
from tests.lab.nvml import ADDRESSES, FakeNvml, is_running
from tests.lab.tree import Tree
from tests.lab.wait import until

CHECKOUT = Path(__file__).parents[2]
LAB = CHECKOUT / "tests/lab"
GPUS = ADDRESSES[:3]


class Host:
    def __init__(self, folder):
        self.nvml, self.tree = FakeNvml(folder / "nvml", GPUS), Tree(folder / "host").gpus(GPUS)
        self.out, self.launches, self.temporary, programs = (folder / name for name in ("out", "cuda", "tmp", "bin"))
        for each in (self.launches, self.temporary, programs):
            each.mkdir()
        self.cuda, self.smi = self.nvml.folder / "libcuda.so.1", programs / "nvidia-smi"
        gcc = need_debian("gcc", ["gcc", "libc6-dev"])
        subprocess.run([gcc, "-shared", "-fPIC", "-o", self.cuda, LAB / "nvml_cuda_fake.c"], check=True)
        self.smi.write_text(f'#!/bin/sh\nexec "{sys.executable}" -P "{LAB}/nvml_smi.py" "$@"\n')
        self.smi.chmod(0o755)
        own = {"PATH": programs, "FAKE_CUDA_FOLDER": self.launches, "TMPDIR": self.temporary}
        self.env = os.environ | self.nvml.env | own
        self.argv = [sys.executable, "-m", "real_gpu", "--out", self.out, "--root", self.tree.path, "--warm-up", "0"]

    def loaded(self):
        """The process that has launched a kernel, by GPU."""
        return {str(link.readlink()): int(link.name) for link in self.launches.iterdir()}

    def start(self, *options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([*self.argv, *options], cwd=CHECKOUT, env=self.env, **pipes)

    def run(self, *options):
        """The exit status and the output. Meanwhile, a GPU on which a kernel was launched reads as busy."""
        with self.start(*options) as process:
            while process.poll() is None:
                for pci, pid in self.loaded().items():
                    self.nvml.set(GPUS.index(pci), utilization=100, power_mw=180_000, pids=[pid])
                time.sleep(0.1)
            output = process.stdout.read()
        assert "Traceback" not in output
        assert not any(self.temporary.iterdir())
        assert not any(map(is_running, self.loaded().values())) and not self.nvml.holders()
        return process.returncode, output

    def differences(self):
        return (self.out / "differences.txt").read_text().splitlines()

    def snapshot(self, phase):
        with (self.out / f"snapshot-{phase}.json").open("rb") as file:
            return load_capture(file, phase).snapshot


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.mark.lab
def test_a_host_that_agrees_is_loaded_where_it_is_free_and_leaves_nothing_private(host):
    host.nvml.set(1, pids=[host.tree.add_gpu_process("secret-model", "nvidia1")])
    status, output = host.run()
    assert (status, host.differences()) == (0, []), output
    assert host.loaded().keys() == {GPUS[0], GPUS[2]}
    assert f"load: skipped on {GPUS[1]}: other processes use it" in output
    assert "idle: smid check: healthy" in output and "load: the daemon: healthy" in output
    assert [gpu.utilization for phase in ("idle", "load") for gpu in host.snapshot(phase).gpus] == [0] * 3 + [
        100,
        0,
        100,
    ]
    left = "".join(file.read_text() for file in host.out.iterdir())
    assert not any(private in left for private in (host.nvml.uuid(0), "1650000000000", "gpu-17", "secret-model"))


@pytest.mark.lab
def test_planted_differences_are_listed_and_drift_is_not(host):
    planted = "0.temperature 36\n1.aggregate_corrected 7\n1.serial 999\n2.power_limit_mw 400000\n"
    (host.nvml.folder / "state.smi").write_text(planted)
    assert host.run("--no-load")[0] == 1
    assert host.differences() == [
        f"idle {GPUS[1]} ecc.aggregate_corrected: smid 0, nvidia-smi 7",
        f"idle {GPUS[1]} serial: smid (withheld), nvidia-smi (withheld)",
        f"idle {GPUS[2]} power_limit: smid 700.0, nvidia-smi 400.0",
    ]
    assert not host.loaded()


@pytest.mark.lab
def test_a_faulty_host_is_only_observed(host):
    host.nvml.set(0, remap_failed=1)
    status, output = host.run()
    assert (status, host.loaded(), output.count("the host is faulty")) == (0, {}, 3)
    assert "idle: the daemon: faulty" in output


@pytest.mark.lab
def test_a_load_that_cannot_run_is_no_success(host):
    host.env["FAKE_CUDA_FAIL"] = "cuModuleLoadData"
    status, output = host.run()
    assert (status, host.differences()) == (3, [])
    assert f"load: failed on {GPUS[0]}: cuModuleLoadData gave CUDA_ERROR_INVALID_VALUE" in output


@pytest.mark.lab
def test_without_nvidia_smi_it_says_so_and_still_leaves_a_snapshot(host):
    host.smi.unlink()
    status, output = host.run()
    assert (status, "nvidia-smi could not start" in output, len(host.snapshot("idle").gpus)) == (3, True, 3)
    assert not (host.out / "differences.txt").exists()


@pytest.mark.lab
def test_without_a_gpu_it_says_so(host, tmp_path):
    host.nvml.state.unlink()
    status, output = host.run("--root", Tree(tmp_path / "empty").path)
    assert status == 3
    assert output.startswith("real-gpu: this host has no NVIDIA GPU, so nothing was compared")


@pytest.mark.lab
def test_gpus_whose_driver_does_not_answer_are_not_called_absent(host):
    host.nvml.state.unlink()
    status, output = host.run()
    assert (status, len(host.snapshot("idle").pci)) == (3, 3)
    assert "cannot read this host's GPUs (the nvidia kernel module is not loaded)" in output


@pytest.mark.lab
def test_ending_the_run_ends_the_load_and_the_daemon(host):
    with host.start("--warm-up", "60") as process:
        until(lambda: len(host.loaded()) == 3, 120)
        children = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
    assert len(children) > 3
    until(lambda: not any(is_running(child.pid) for child in children))
    assert not any(host.temporary.iterdir())


@pytest.mark.lab
def test_a_load_ends_by_itself(host):
    argv = [sys.executable, "-m", "real_gpu.spin", GPUS[0], "2"]
    with subprocess.Popen(argv, cwd=CHECKOUT, env=host.env, stdin=subprocess.PIPE) as process:
        process.wait(30)
    assert host.loaded() == {GPUS[0]: process.pid}
