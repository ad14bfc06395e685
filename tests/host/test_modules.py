from smid.host.modules import read_modules
from smid.host.root import Root
from smid.model.reading import UNSUPPORTED, Unknown
from smid.model.snapshot import Module
from tests.lab.tree import Tree


def names(tree):
    return [module.name for module in read_modules(tree.root)]


def test_only_gpu_and_rdma_modules_and_their_users_are_read(tmp_path):
    tree = Tree(tmp_path)
    tree.set_modules("ext4", "nvidia_uvm", "lustre", nvidia=["nvidia_uvm"], ib_core=["lnet"], lnet=["lustre"])
    assert names(tree) == ["ib_core", "lnet", "lustre", "nvidia", "nvidia_uvm"]
    assert Module(name="nvidia", references=1, used_by=("nvidia_uvm",)) in read_modules(tree.root)


def test_a_built_in_module_is_present_and_one_on_its_way_out_is_not(tmp_path):
    tree = Tree(tmp_path)
    tree.write("proc/modules", "mlx5_ib 4096 -1 - Unloading 0x0")
    tree.write("sys/module/mlx5_ib/initstate", "going")
    tree.write("sys/module/mlx5_core/parameters/prof_sel", 2)
    tree.write("sys/module/nvidia/version", "580.65.06")  # never built in
    assert names(tree) == ["mlx5_core"]


def test_without_the_table_the_folders_are_read(tmp_path):
    tree = Tree(tmp_path)
    (tmp_path / "proc/modules").unlink()
    tree.write("sys/module/nvidia/refcnt", 350)
    tree.write("sys/module/nvidia_uvm/initstate", "coming")
    assert read_modules(tree.root) == (Module(name="nvidia", references=350),)


def test_no_source_is_unsupported_and_a_garbled_one_unknown(tmp_path):
    assert read_modules(Root(tmp_path)) == UNSUPPORTED
    Tree(tmp_path).write("proc/modules", "garbled")
    assert isinstance(read_modules(Root(tmp_path)), Unknown)
