import pytest

from smid.host.pci import PciReader
from smid.host.rdma import exclusion
from smid.host.root import Root
from smid.model.pci import Aer, Hop, Kind, Link, PciDevice
from smid.model.reading import UNSUPPORTED, Unknown
from tests.lab.tree import PCI, Tree

GPU, OTHER = "0000:18:00.0", "0000:2a:00.0"


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


def read(tree, *excluded):
    return PciReader(tree.root).read(exclusion(excluded))


def plain(tree, address, vendor="0x10de", device="0x2330", pci_class="0x030200"):
    for name, text in {"vendor": vendor, "device": device, "class": pci_class}.items():
        tree.write(f"{PCI}/{address}/{name}", text)


def test_no_bus_is_unsupported_and_an_empty_one_is_empty(tree):
    assert PciReader(Root(tree.path / "nowhere")).read(exclusion(())) == UNSUPPORTED
    assert read(tree) == ()


def test_a_plain_folder_reads_with_nothing_unknown(tree):
    plain(tree, GPU)
    assert read(tree) == (PciDevice(address=GPU, kind=Kind.GPU, model="10de:2330", path=(Hop(address=GPU),)),)


@pytest.mark.parametrize(
    ("vendor", "device", "pci_class", "kinds"),
    [
        ("0x10de", "0x2684", "0x030000", [Kind.GPU]),
        ("0x10de", "0x22a3", "0x068000", [Kind.NVSWITCH]),
        ("0x10de", "0x22ba", "0x040300", []),  # a GPU's audio function
        ("0x10de", "0x22b2", "0x060400", []),  # Grace's root port
        ("0x15b3", "0x1021", "0x020700", [Kind.NIC]),
        ("0x15b3", "0x1003", "0x0c0600", [Kind.NIC]),
        ("0x15b3", "0x1979", "0x060400", []),  # the switch inside a ConnectX-7
        ("0x19e5", "0xd802", "0x120000", [Kind.NPU]),
        ("0x19e5", "0xd500", "0x120000", [Kind.NPU]),
        ("0x19e5", "0x1711", "0x030000", []),  # a Huawei BMC's display
        ("0x1a03", "0x2000", "0x030000", []),
    ],
)
def test_devices_are_told_apart_by_vendor_and_class(tree, vendor, device, pci_class, kinds):
    plain(tree, GPU, vendor, device, pci_class)
    assert [found.kind for found in read(tree)] == kinds


def test_the_path_runs_from_the_root_port_and_follows_changes(tree):
    tree.add_gpu(GPU, numa=1)
    reader = PciReader(tree.root)
    reader.read(exclusion(()))
    tree.set_link(GPU, width=8, speed=2.5)
    tree.set_aer(GPU, correctable=7, fatal=1)
    (gpu,) = reader.read(exclusion(()))
    assert (gpu.driver, gpu.numa) == ("nvidia", 1)
    assert [hop.address for hop in gpu.path] == [tree.root_port(GPU), GPU]
    assert {hop.link for hop in gpu.path} == {Link(speed=2.5, width=8, max_speed=32.0, max_width=16)}
    assert [hop.aer for hop in gpu.path] == [Aer(), Aer(correctable=7, fatal=1)]
    tree.remove(GPU)
    assert reader.read(exclusion(())) == ()


@pytest.mark.parametrize(("name", "text"), [("speed", "Unknown"), ("width", 0), ("width", 63), ("width", 255)])
def test_a_link_that_reads_as_nonsense_is_unsupported(tree, name, text):
    tree.add_gpu(GPU)
    tree.write(f"{PCI}/{GPU}/current_link_{name}", text)
    assert read(tree)[0].path[-1].link == UNSUPPORTED


def test_a_suspended_device_is_counted_and_its_link_left_alone(tree):
    tree.add_gpu(GPU)
    tree.write(f"{PCI}/{GPU}/power/runtime_status", "suspended")
    assert read(tree)[0].path[-1] == Hop(address=GPU, aer=Aer())


def test_one_bad_device_hides_no_other(tree):
    tree.gpus([GPU, OTHER])
    plain(tree, "0000:01:00.0", vendor="junk")
    tree.write(f"{PCI}/{GPU}/numa_node", "junk")
    first, second = read(tree)
    assert isinstance(first.numa, Unknown)
    assert second.numa == 0


def test_a_bus_on_which_nothing_can_be_read_is_unknown(tree):
    plain(tree, GPU, vendor="junk")
    assert "vendor holds no number" in read(tree).cause


@pytest.mark.parametrize(
    ("control", "following", "size", "expected"),
    [
        (0x1D, 0x140, 4096, True),
        (0x08, 0x140, 4096, True),
        (0x11, 0x140, 4096, False),
        (0x1D, 0x100, 4096, False),  # a list that loops
        (0x1D, 0x140, 64, UNSUPPORTED),  # what a reader without privilege gets
    ],
)
def test_acs_is_found_among_a_bridges_capabilities(tree, control, following, size, expected):
    tree.add_gpu(GPU)
    config = bytearray(4096)
    config[0x100:0x104] = (following << 20 | 0x10001).to_bytes(4, "little")
    config[0x140:0x148] = bytes([0x0D, 0, 1, 0, 0x1F, 0, control, 0])
    (tree.path / PCI / tree.root_port(GPU) / "config").write_bytes(config[:size])
    assert read(tree)[0].path[0].acs_redirects == expected


def test_a_virtual_function_is_marked(tree):
    tree.add_nic("mlx5_0", GPU)
    tree.add_nic("mlx5_1", "0000:18:00.2", physical=GPU)
    assert [device.virtual_function for device in read(tree)] == [False, True]
