from smid.host.resources import read_memory_errors
from smid.model.reading import UNSUPPORTED, Unknown
from smid.model.snapshot import MemoryErrors
from tests.lab.tree import Tree

EDAC = "sys/devices/system/edac/mc"


def test_edac_without_a_controller_is_unsupported(tmp_path):
    tree = Tree(tmp_path)
    tree.write(f"{EDAC}/uevent", "")
    assert read_memory_errors(tree.root) == UNSUPPORTED


def test_an_unreadable_controller_hides_no_other(tmp_path):
    tree = Tree(tmp_path)
    tree.write(f"{EDAC}/mc0/ce_count", "garbled")
    assert isinstance(read_memory_errors(tree.root), Unknown)
    tree.write(f"{EDAC}/mc1/ce_count", 40)
    tree.write(f"{EDAC}/mc1/ue_count", 1)
    assert read_memory_errors(tree.root) == (MemoryErrors(id="mc1", corrected=40, uncorrected=1),)
