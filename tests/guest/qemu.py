"""The virtual machine: its hardware, its process and its snapshots."""

import json
import os
import socket
import subprocess
from pathlib import Path

from tests.guest.cache import call
from tests.lab.install import need_debian

# One on each NUMA node. Buses count up from the node's host bridge: root port, the switch's two sides, the GPU.
HOST_BRIDGES = (0x10, 0x80)
GPUS = tuple(f"0000:{bus + 3:02x}:00.0" for bus in HOST_BRIDGES)
# Two adapters that the stand-in for mlx5_core takes, and a peer. Their hub leads nowhere else.
NICS = {"0000:00:10.0": "e1000-82545em", "0000:00:11.0": "e1000-82545em", "0000:00:12.0": "e1000"}
KVM = ["-accel", "kvm", "-cpu", "host"]
# With a thread each, one emulated processor spins whenever a busy machine keeps the other waiting.
EMULATION = ["-accel", "tcg,thread=single", "-cpu", "Nehalem"]
BARE = ["-machine", "q35", "-nodefaults", "-display", "none", "-nic", "none"]
KERNEL_OPTIONS = (
    "console=ttyS0 quiet panic=-1 mitigations=off nokaslr cryptomgr.notests no_timer_check"
    " systemd.default_timeout_start_sec=240"
    # Page faults, cleared pages and moved code are what an emulator is slowest at.
    " norandmaps numa_balancing=disable init_on_alloc=0 transparent_hugepage=never nowatchdog"
    # An emulated TSC never goes back, so by that clock a restored guest would leap ahead and set off its watchdogs.
    " tsc=unstable"
)


class Machine:
    """A running QEMU. `port` is the host's end of the guest's virtio serial port."""

    def __init__(self, image: Path, product: Path, folder: Path) -> None:
        qemu = need_debian("qemu-system-x86_64", ["qemu-system-x86"])
        self.kvm = _kvm_works(qemu, image)
        self.console = folder / "console.log"
        self.port, port = socket.socketpair()
        self._monitor, monitor = socket.socketpair()
        argv = [
            *("setpriv", "--pdeathsig", "KILL"),  # a killed test run leaves no machine behind
            *(qemu, *BARE, *(KVM if self.kvm else EMULATION), *_topology()),
            *("-kernel", image / "vmlinuz", "-initrd", image / "initrd", "-append", KERNEL_OPTIONS),
            *_disk(image / "root.img", folder / "root.qcow2"),
            *_disk(product, folder / "opt.qcow2"),
            *("-serial", f"file:{self.console}"),
            *("-chardev", f"socket,id=monitor,fd={monitor.fileno()}", "-mon", "monitor,mode=control"),
            *("-chardev", f"socket,id=agent,fd={port.fileno()}"),
            *("-device", "virtio-serial-pci,bus=pcie.0,max_ports=2", "-device", "virtserialport,chardev=agent"),
        ]
        with port, monitor:
            self._process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, pass_fds=(port.fileno(), monitor.fileno()))
        self._replies = self._monitor.makefile("rb")
        self._execute("qmp_capabilities")

    def monitor(self, command: str) -> None:
        """Runs a monitor command of the kind that prints nothing unless it fails."""
        if output := self._execute("human-monitor-command", {"command-line": command}):
            raise RuntimeError(f"{command}: {output}")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for end in (self._replies, self._monitor, self.port):
            end.close()

    def _execute(self, command: str, arguments: dict | None = None) -> object:
        self._monitor.sendall(json.dumps({"execute": command, "arguments": arguments or {}}).encode())
        for reply in map(json.loads, self._replies):
            if "error" in reply:
                raise RuntimeError(f"{command}: {reply['error']}")
            if "return" in reply:
                return reply["return"]
        raise RuntimeError(f"QEMU exited with {self._process.wait()}")


def _topology() -> list[str]:
    # Without ACPI hotplug the kernel owns the PCIe ports, and so their error reporting.
    options = "-m 1536M -smp 2,sockets=2 -global ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off"
    for node, bus in enumerate(HOST_BRIDGES):
        options += f"""
            -object memory-backend-ram,id=ram{node},size=768M
            -numa node,nodeid={node},cpus={node},memdev=ram{node}
            -device pxb-pcie,id=host{node},bus=pcie.0,bus_nr={bus},numa_node={node}
            -device pcie-root-port,id=root{node},bus=host{node},chassis={node + 1},slot=0
            -device x3130-upstream,id=up{node},bus=root{node}
            -device xio3130-downstream,id=down{node},bus=up{node},chassis={node + 1},slot=1
            -device virtio-rng-pci,bus=down{node},disable-legacy=on,aer=on
        """
    for n, (address, model) in enumerate(NICS.items()):
        options += f"""
            -netdev hubport,id=cable{n},hubid=0
            -device {model},netdev=cable{n},bus=pcie.0,addr={address[-4:]},romfile=
        """
    return options.split()


def _disk(base: Path, overlay: Path) -> list[str]:
    call(need_debian("qemu-img", ["qemu-utils"]), "create", "-f", "qcow2", "-F", "raw", "-b", base, overlay)
    drive = f"if=none,id={overlay.stem},file={overlay},cache=unsafe"
    return ["-drive", drive, "-device", f"virtio-blk-pci,bus=pcie.0,drive={overlay.stem}"]


def _kvm_works(qemu: Path, image: Path) -> bool:
    """Under some hypervisors /dev/kvm opens but cannot run a kernel, so this boots one as far as its missing disk."""
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return False
    argv = [
        qemu,
        *BARE,
        *KVM,
        "-no-reboot",
        "-serial",
        "stdio",
        "-kernel",
        image / "vmlinuz",
        "-append",
        KERNEL_OPTIONS,
    ]
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=5, check=False)
    except subprocess.TimeoutExpired:
        return False
    return b"Unable to mount root fs" in done.stdout
