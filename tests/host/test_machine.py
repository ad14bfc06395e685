import pytest

from smid.host.machine import read_boot_id, read_machine
from smid.host.root import Root
from smid.model.snapshot import Machine
from tests.lab.tree import Tree


def test_an_empty_root_is_a_machine_of_which_nothing_is_known(tmp_path):
    assert read_machine(Root(tmp_path)) == Machine()


def test_a_reboot_changes_the_boot_and_keeps_the_identity(tmp_path):
    tree = Tree(tmp_path)
    before = read_machine(tree.root)
    tree.reboot(uptime=12)
    after = read_machine(tree.root)
    assert before.boot_id != after.boot_id == read_boot_id(tree.root)
    assert (after.uptime, after.identity) == (12, before.identity)
    assert after.identity["machine-id"] not in (tmp_path / "etc/machine-id").read_text()


@pytest.mark.parametrize(
    ("vendor", "product", "flags", "virtual"),
    [
        ("Supermicro", "SYS-821GE", "fpu sse", False),
        ("Supermicro", "SYS-821GE", "fpu hypervisor sse", True),
        ("QEMU", "Standard PC", "fpu", True),
        ("Amazon EC2", "p5.48xlarge", "", True),
        ("Amazon EC2", "g4dn.metal", "fpu", False),
        ("Amazon EC2", "m7i.metal-48xl", "fpu", False),
    ],
)
def test_a_guest_is_told_from_bare_metal(tmp_path, vendor, product, flags, virtual):
    tree = Tree(tmp_path)
    tree.write("sys/class/dmi/id/sys_vendor", vendor)
    tree.write("sys/class/dmi/id/product_name", product)
    tree.write("proc/cpuinfo", f"processor\t: 0\nflags\t\t: {flags}")
    assert read_machine(tree.root).virtual is virtual
