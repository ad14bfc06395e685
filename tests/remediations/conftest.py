import threading

import pytest
from msgspec.structs import replace

from smid.cluster.standalone import Standalone
from smid.host.root import Root
from smid.model.gpu import DriverState, Gpu, Nvidia
from smid.model.pci import Kind, PciDevice
from smid.model.repair import Step, Target
from smid.model.settings import RepairSettings, Settings
from smid.model.snapshot import Snapshot
from smid.repair.remediation import Job
from tests.lab.commands import Commands

QUESTIONS = ("systemctl is-active", "modprobe --show-depends", "ip ", "nvidia-smi -L")


class Host:
    """A made-up host with two GPUs whose minors are not their indexes, and a stand-in for the step runner."""

    def __init__(self, tree):
        self.root = Root(tree)
        self.cluster = Standalone(self.root)
        self.cancel = threading.Event()
        self.nvml_closes = True
        self.nvml_closed = False
        self.scheduler, self.step, self.mig, self.evicted = {}, Step(""), {}, []
        self.write("sys/module/nvidia_drm/parameters/modeset", "N\n")
        gpus = (
            Gpu(pci="0000:18:00.0", uuid="GPU-aa", index=0, minor=1, persistence=False),
            Gpu(pci="0000:2a:00.0", uuid="GPU-bb", index=1, minor=0, persistence=False),
        )
        pci = (
            *(PciDevice(address=gpu.pci, kind=Kind.GPU, driver="nvidia") for gpu in gpus),
            PciDevice(address="0000:1a:00.0", kind=Kind.NIC, driver="mlx5_core"),
        )
        self.snapshot = Snapshot(pci=pci, nvidia=Nvidia(state=DriverState.OK, gpus=gpus))
        self.gpu = Target(kind="gpu", subject="0000:18:00.0", uuid="GPU-aa", reason="xid-119", incident="i1")
        self.modules(
            nvidia_uvm=(), nvidia_drm=(), nvidia_modeset=("nvidia_drm",), nvidia=("nvidia_modeset", "nvidia_uvm")
        )

    def write(self, name, text=""):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def link(self, name, target):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).symlink_to(target)

    def modules(self, extra_references=0, **users):
        lines = [
            f"{name} 4096 {len(by) + extra_references} {''.join(f'{user},' for user in by) or '-'} Live 0x0\n"
            for name, by in users.items()
        ]
        self.write("proc/modules", "".join(lines))

    def process(self, pid, name, device, cgroup="/"):
        self.write(f"proc/{pid}/comm", f"{name[:15]}\n")
        self.write(f"proc/{pid}/cgroup", f"0::{cgroup}\n")
        self.link(f"proc/{pid}/fd/3", f"/dev/{device}")

    def service(self, unit, pid, name, device):
        self.process(pid, name, device, f"/system.slice/{unit}.service")
        self.commands.on(f"systemctl is-active {unit}.service", output="active")
        self.commands.on(f"systemctl stop {unit}.service", removes=f"/proc/{pid}/fd/3")

    def see(self, **fields):
        self.snapshot = replace(self.snapshot, **fields)

    def see_driver(self, **fields):
        self.see(nvidia=replace(self.snapshot.nvidia, **fields))

    @property
    def changes(self):
        return [call for call in self.commands.calls if not call.startswith(QUESTIONS)]

    def preflight(self, remediation, target=None):
        """As before the drain."""
        step, self.step = self.step, Step(remediation.name, preflight=True)
        try:
            self.run(remediation, target)
        finally:
            self.step = step

    def run(self, remediation, target=None, **repair):
        def close_nvml():
            self.nvml_closed = True
            return self.nvml_closes

        undo = []
        settings = Settings(node_name="gpu-17", repair=RepairSettings(**repair), **self.scheduler)
        job = Job(
            *(target or self.gpu, settings, self.snapshot, self.root, self.cluster, undo.append, close_nvml),
            *(self.cancel, self.step, self.evicted.extend, self.mig),
        )
        try:
            if remediation.preflight:
                remediation.preflight(job)
            return "" if self.step.preflight else remediation.run(job)
        finally:
            for each in reversed(undo):
                if each.command:
                    self.root.run(each.command, 30)
                else:
                    self.cluster.set_labels(each.labels)


@pytest.fixture
def bare(tmp_path):
    """A host with no commands."""
    return Host(tmp_path)


@pytest.fixture
def host(bare, recorder):
    bare.commands = Commands(recorder, bare.root.path, "systemctl", "modprobe", "nvidia-smi", "ip", "chroot", "rmmod")
    bare.commands.on("systemctl is-active", status=3, output="inactive")
    return bare
