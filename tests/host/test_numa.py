from smid.host.resources import read_numa
from smid.model.reading import UNSUPPORTED, Unknown
from smid.model.snapshot import NumaNode
from tests.lab.tree import Tree


def test_nodes_are_read_in_order_with_or_without_cpus(tmp_path):
    tree = Tree(tmp_path)
    assert read_numa(tree.root) == UNSUPPORTED
    tree.set_numa(10, cpus="", memory=96 << 30)
    tree.set_numa(2, cpus="0-71", memory=480 << 30)
    assert read_numa(tree.root) == (
        NumaNode(number=2, cpus="0-71", memory=480 << 30),
        NumaNode(number=10, memory=96 << 30),
    )


def test_a_failed_read_does_not_pass_for_lost_memory(tmp_path):
    tree = Tree(tmp_path)
    tree.set_numa(0)
    tree.write("sys/devices/system/node/node1/meminfo", "garbled")
    assert isinstance(read_numa(tree.root), Unknown)
