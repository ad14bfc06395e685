"""The guest behaves as the scenario tests assume."""

import hashlib
import os
import socketserver
import threading
import time

import pytest

import smid
from tests.guest.guest import Rebooted
from tests.guest.product import DEB, OLD_VENV
from tests.guest.qemu import GPUS
from tests.lab.wait import free_port, until

# Every connection is open before the first one is used.
CLIENTS = """
import os, socket, sys
clients = [socket.create_connection(("127.0.0.1", int(sys.argv[1]))) for _ in range(30)]
for client in reversed(clients):
    data = os.urandom(100_000)
    client.sendall(data)
    client.shutdown(socket.SHUT_WR)
    print(client.makefile("rb").read() == data[::-1])
"""


class Reverse(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read()[::-1])


@pytest.fixture
def host_port():
    with socketserver.ThreadingTCPServer(("127.0.0.1", free_port()), Reverse) as server:
        server.daemon_threads = True
        server.socket.listen(64)
        threading.Thread(target=server.serve_forever).start()
        yield server.server_address[1]
        server.shutdown()


def test_every_unit_starts_and_the_deb_is_the_checkouts(guest):
    assert guest.run("systemctl is-system-running").output == "running"
    assert guest.run(f"dpkg-deb --field {DEB} Version").output.startswith(f"{smid.__version__}-")


def test_commands_report_status_output_and_timeouts(guest):
    data = os.urandom(1_000_000)
    guest.put("/root/new/file", data)
    result = guest.run("sha256sum < new/file >&2; exit 3", check=False)
    assert (result.status, result.output) == (3, f"{hashlib.sha256(data).hexdigest()}  -")
    with pytest.raises(AssertionError, match="exited with 1"):
        guest.run("false")
    with pytest.raises(TimeoutError):
        guest.run("sleep 60", timeout=0.2)


def test_a_module_in_use_refuses_to_unload(guest):
    assert "in use by" in guest.run("rmmod nvidia", check=False).output
    guest.run("rmmod nvidia_uvm nvidia_modeset")
    assert guest.run("rmmod nvidia", check=False).output.endswith("nvidia is in use")
    guest.run("systemctl stop nvidia-persistenced && rmmod nvidia && test ! -e /dev/nvidiactl && dmesg --clear")
    guest.run("modprobe nvidia_uvm")
    assert "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  580.65.06" in guest.run("dmesg").output
    assert guest.run("cat /sys/module/nvidia/version").output == "580.65.06"


def test_an_unkillable_process_holds_the_module(guest):
    pid = guest.start_unkillable()
    guest.run(f"kill -9 {pid}; systemctl stop nvidia-persistenced && rmmod nvidia_uvm nvidia_modeset")
    assert guest.run("rmmod nvidia", check=False).output.endswith("nvidia is in use")
    guest.release_unkillable()
    until(lambda: guest.run("rmmod nvidia", check=False).status == 0)


def test_printk_speaks_as_the_kernel(guest):
    line = "NVRM: Xid (PCI:0000:13:00): 79, pid='<unknown>', GPU has fallen off the bus. 100%s"
    guest.printk(line)
    assert guest.run("dmesg --facility kern --notime | grep Xid").output == line


@pytest.mark.parametrize(("node", "address"), list(enumerate(GPUS)))
def test_a_removed_gpu_returns_on_rescan(guest, node, address):
    device = f"/sys/bus/pci/devices/{address}"
    describe = f"cd {device} && cat vendor device class numa_node && basename $(readlink driver)"
    expected = ["0x10de", "0x2330", "0x030200", str(node), "nvidia"]
    assert guest.run(describe).output.split() == expected
    guest.run(f"echo 1 > {device}/remove && test ! -e {device}")
    guest.run("echo 1 > /sys/bus/pci/rescan")
    assert guest.run(describe).output.split() == expected


def test_the_rdma_port_follows_its_link(guest):
    def state():
        return guest.run("cat /sys/class/infiniband/rxe0/ports/1/state").output

    assert state() == "4: ACTIVE"
    guest.run("ip link set switch0 down")
    until(lambda: state() == "1: DOWN")
    guest.run("ip link set switch0 up")
    until(lambda: state() == "4: ACTIVE")


def test_the_host_port_outlives_a_crash_and_restore_undoes_it(guest, host_port):
    """One test, since a boot is the slowest thing that the guest does. test_repairs.py has an orderly reboot."""
    guest.forward(host_port)
    guest.put("/root/clients.py", CLIENTS)
    assert guest.run(f"python3 clients.py {host_port}").output.split() == ["True"] * 30

    first = guest.boot_id
    guest.run("touch /root/mark && sync")
    with pytest.raises(Rebooted):
        guest.run("echo b > /proc/sysrq-trigger", timeout=240)
    assert guest.wait_for_reboot(first) == guest.run("cat /proc/sys/kernel/random/boot_id").output != first

    assert guest.run(f"python3 clients.py {host_port}").output.split() == ["True"] * 30
    assert guest.run("ls /sys/bus/pci/drivers/nvidia | grep :").output.split() == list(GPUS)
    assert guest.run("ip route").output == ""

    guest.restore("clean")
    assert guest.boot_id == first
    assert guest.run("test -e /root/mark", check=False).status == 1
    assert float(guest.run("date +%s.%N").output) == pytest.approx(time.time(), abs=5)


def test_restore_takes_the_monotonic_clock_back(guest):
    later = float(guest.run("sleep 10; cat /proc/uptime").output.split()[0])
    guest.restore("clean")
    assert float(guest.run("cat /proc/uptime").output.split()[0]) < later


def test_nvml_follows_the_test_and_needs_the_driver(guest, guest_nvml):
    read = "nvmlInit(); print(nvmlDeviceGetPowerUsage(nvmlDeviceGetHandleByIndex(1)))"
    command = f"{OLD_VENV}/bin/python -c 'from pynvml import *; {read}'"
    guest_nvml.set(1, power_mw=123_000)
    assert guest.run(command).output == "123000"
    guest.run("systemctl stop nvidia-persistenced && rmmod nvidia_uvm nvidia_modeset nvidia")
    assert "Driver Not Loaded" in guest.run(command, check=False).output
