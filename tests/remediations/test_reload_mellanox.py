import pytest

from smid.model.repair import Target
from smid.model.snapshot import Nic
from smid.remediations.reload_mellanox import REMEDIATION as RELOAD
from smid.repair.remediation import Refused, Skipped

NIC = Target(kind="nic", subject="0000:1a:00.0")
ROUTES = "Iface\tDestination\tGateway\neth0\t00000000\t0100000A\n"
ROUTE6 = "{}" + "0" * 28 + " 40 " + "0" * 32 + " 00 " + "0" * 32 + " 00000100 00000001 00000000 00000001      ib0\n"


@pytest.fixture(autouse=True)
def network(host):
    host.modules(mlx5_ib=(), mlx5_core=("mlx5_ib",), ib_core=("mlx5_ib",))
    for name, driver in (("eth0", "igb"), ("ib0", "mlx5_core")):
        host.write(f"sys/class/net/{name}/flags", "0x1003\n")
        host.link(f"sys/class/net/{name}/device/driver", f"../../../../bus/pci/drivers/{driver}")
    host.write("proc/net/route", ROUTES)
    host.write("proc/net/ipv6_route", ROUTE6.format("fe80") + ROUTE6.format("ff00"))
    host.commands.on("ip ", output="4: ib0    inet6 fe80::1/64 scope link")


@pytest.mark.parametrize("target", [NIC, Target(kind="module", subject="mlx5_ib")])
def test_ports_that_the_host_does_not_use_are_reloaded_in_order(host, target):
    host.run(RELOAD, target)
    assert host.changes[:4] == [
        "modprobe -r mlx5_ib",
        "modprobe -r mlx5_core",
        "modprobe mlx5_core",
        "modprobe mlx5_ib",
    ]


DOUBTS = {
    "carries a route": lambda host: host.write("proc/net/route", ROUTES + "ib0\t0000010A\t00000000\n"),
    "ib0 carries a route": lambda host: host.write("proc/net/ipv6_route", ROUTE6.format("fd00")),
    "has an address": lambda host: host.commands.on("ip ", output="4: ib0    inet 10.1.0.7/32 scope global ib0"),
    "cannot be read": lambda host: (host.root / "usr/bin/ip").unlink(),
    "a bond": lambda host: host.link("sys/class/net/ib0/master", "../bond0"),
    "a VLAN": lambda host: host.write("sys/class/net/ib0/upper_ib0.8001"),
    "virtual functions": lambda host: host.write("sys/class/net/ib0/device/sriov_numvfs", "8\n"),
    "default route": lambda host: host.see(nics=(Nic(name="mlx5_0", netdevs=("ib0",), management=True),)),
    "cannot tell": lambda host: (host.root / "proc/net/route").unlink(),
    "Network Operator": lambda host: host.write("run/mellanox/drivers/.driver-ready"),
    "Mellanox driver": lambda host: host.see(pci=()),
}


@pytest.mark.parametrize("why", DOUBTS)
def test_any_doubt_rules_the_reload_out(host, why):
    DOUBTS[why](host)
    with pytest.raises(Skipped, match=why):
        host.run(RELOAD, NIC)
    assert host.changes == []


def test_a_subnet_manager_is_named_and_left_running(host):
    host.process(77, "opensm", "infiniband/umad0", "/system.slice/opensm.service")
    with pytest.raises(Refused, match=r"opensm \(pid 77, unit opensm.service\)"):
        host.run(RELOAD, NIC)
    assert host.changes == []
