import os
import subprocess
import sys

import pytest

from smid.host.rdma import RdmaReader, exclusion, resolve_excluded
from smid.host.root import Root
from smid.model.reading import UNSUPPORTED, Unknown
from tests.lab.tree import COUNTERS, HW_COUNTERS, PCI, Tree

FIRST, SECOND = "0000:1a:00.0", "0000:3c:00.0"
NOTHING = exclusion(())


@pytest.fixture
def tree(tmp_path):
    tree = Tree(tmp_path)
    tree.add_nic("mlx5_0", FIRST, netdev="ib0")
    tree.add_nic("mlx5_1", SECOND, netdev="eth1", link_layer="Ethernet")
    return tree


def read(tree):
    return {nic.name: nic for nic in RdmaReader(tree.root).read(NOTHING)}


def test_a_host_without_rdma_is_unsupported(tmp_path):
    assert RdmaReader(Root(tmp_path)).read(NOTHING) == UNSUPPORTED


def test_a_real_h100_hosts_tree_is_read(tmp_path, data):
    (tmp_path / "sys/class").mkdir(parents=True)
    (tmp_path / "sys/class/infiniband").symlink_to(data / "infiniband/gpud/sys-class-infiniband-h100.0")
    nics = RdmaReader(Root(tmp_path)).read(NOTHING)
    assert [nic.name for nic in nics] == sorted(path.name for path in (tmp_path / "sys/class/infiniband").iterdir())
    assert (nics[0].id, nics[0].firmware) == ("mlx5_0", "28.41.1000")
    (port,) = nics[0].ports
    assert (port.state, port.physical_state, port.rate, port.width) == ("ACTIVE", "LinkUp", 400, 4)
    assert port.counters.keys() == {*COUNTERS, *HW_COUNTERS}
    assert port.counters["port_rcv_errors"] == 14


def test_a_nic_has_its_address_and_only_ethernet_counts_carrier_losses(tree):
    tree.write("sys/class/net/eth1/carrier_down_count", 3)
    first, second = read(tree).values()
    assert (first.pci, first.netdevs) == (FIRST, ("ib0",))
    assert "carrier_down_count" not in first.ports[0].counters
    assert second.ports[0].counters["carrier_down_count"] == 3


def test_renamed_and_software_devices_are_read_and_other_vendors_are_not(tree):
    tree.add_nic("ibp94s0", "0000:5e:00.0")
    tree.add_nic("irdma0", "0000:6f:00.0")
    tree.write(f"{PCI}/0000:6f:00.0/vendor", "0x8086")
    tree.write("sys/class/infiniband/rxe0/parent", "eth7")
    tree.set_port("rxe0", rate=2.5, width=1)
    nics = read(tree)
    assert list(nics) == ["ibp94s0", "mlx5_0", "mlx5_1", "rxe0"]
    assert (nics["rxe0"].id, nics["rxe0"].netdevs, nics["rxe0"].ports[0].rate) == ("rxe0", ("eth7",), 2.5)


def test_virtual_functions_and_disabled_ports_are_not_asked_for_counters(tree):
    tree.add_nic("mlx5_2", "0000:1a:00.2", physical=FIRST)
    tree.set_port("mlx5_0", "DOWN", "Disabled")
    assert [bool(nic.ports[0].counters) for nic in read(tree).values()] == [False, True, False]


def test_one_unreadable_device_hides_no_other(tree):
    state = tree.path / "sys/class/infiniband/mlx5_0/ports/1/state"
    state.unlink()
    state.mkdir()
    first, second = read(tree).values()
    assert isinstance(first.ports, Unknown)
    assert second.ports[0].up


def test_a_refused_counter_is_left_for_an_hour(tree):
    counter = tree.set_counter("mlx5_0", "symbol_error", 0)
    counter.unlink()
    counter.symlink_to("/proc/self/ns/uts")  # reading a namespace gives EINVAL
    now = 0
    reader = RdmaReader(tree.root, lambda: now)
    assert "link_downed" in reader.read(NOTHING)[0].ports[0].counters
    tree.set_counter("mlx5_0", "symbol_error", 5)
    now = 3599
    assert "symbol_error" not in reader.read(NOTHING)[0].ports[0].counters
    now = 3601
    assert reader.read(NOTHING)[0].ports[0].counters["symbol_error"] == 5


@pytest.mark.parametrize("entry", ["mlx5_0", "ib*", "1A:00.0"])
def test_an_excluded_device_is_never_opened(tree, entry):
    # In a process of its own, since an audit hook cannot be removed.
    script = """
import pathlib, sys
from smid.host import pci, rdma, root
host, entries = root.Root(pathlib.Path(sys.argv[1])), (sys.argv[2],)
sys.addaudithook(lambda event, args: event == "open" and print(args[0]))
rdma.resolve_excluded(host, entries)
for reader in (pci.PciReader, rdma.RdmaReader):
    reader(host).read(rdma.exclusion(entries))
"""
    output = subprocess.check_output([sys.executable, "-c", script, tree.path, entry], text=True)
    opened = "\n".join(map(os.path.realpath, output.splitlines()))
    assert SECOND in opened
    assert FIRST not in opened


def test_a_counter_that_is_no_number_is_left_out(tree):
    tree.set_counter("mlx5_0", "symbol_error", "N/A (no PMA)")
    tree.set_counter("mlx5_0", "link_downed", 255)
    counters = read(tree)["mlx5_0"].ports[0].counters
    assert "symbol_error" not in counters
    assert counters["link_downed"] == 255


def managing(tree):
    return [name for name, nic in read(tree).items() if nic.management]


def test_the_management_nic_is_found_beneath_a_vlan_on_a_bond(tree):
    tree.write("sys/class/net/bond0.7/lower_bond0", "")
    tree.write("sys/class/net/bond0/lower_eth1", "")
    tree.set_default_routes(**{"ib0": 200, "bond0.7": 100})
    assert managing(tree) == ["mlx5_1"]


def test_an_ipv6_default_route_counts_only_without_an_ipv4_one(tree):
    route = f"{0:032} 00 {0:032} 00 {0:032}"
    lines = [f"{route} 00000400 00000001 00000000 00000003     eth1", f"{route} 00000001 00000001 0 00200200       lo"]
    tree.write("proc/1/net/ipv6_route", "\n".join(lines))
    assert managing(tree) == ["mlx5_1"]
    tree.set_default_routes(eno1=2000)
    assert managing(tree) == []


@pytest.mark.parametrize(
    ("entry", "ids"),
    [
        ("00000000:1A:00.0", (FIRST,)),
        ("1a:00", (FIRST,)),
        ("3C:*", (SECOND,)),
        ("mlx5_*", (FIRST, SECOND)),
        ("eth1", (SECOND,)),
        ("rxe?", ("rxe0",)),
        ("0000:ff:00.0", ("0000:ff:00.0",)),
        ("mlx5_9", ()),
    ],
)
def test_settings_entries_resolve_to_ids(tree, entry, ids):
    tree.set_port("rxe0")
    assert resolve_excluded(tree.root, (entry,)) == ids
