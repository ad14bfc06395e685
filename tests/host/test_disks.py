import shutil

import pytest

from smid.host.disks import Access, access_of, read_disks
from smid.model.reading import UNSUPPORTED, Unknown
from tests.lab.tree import Tree

ROOT = "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw,errors=remount-ro"


@pytest.fixture
def tree(tmp_path):
    tree = Tree(tmp_path)
    tree.root.is_real = True
    return tree


def test_a_made_up_trees_disk_says_nothing(tmp_path):
    assert read_disks(Tree(tmp_path).root, ["/"]) == UNSUPPORTED


def test_each_filesystem_is_read_once_and_absent_paths_are_left_out(tree):
    (disk,) = read_disks(tree.root, ["/absent", "/", "/etc"])
    assert (disk.id, disk.space.total, disk.space.read_only) == ("/", shutil.disk_usage(tree.path).total, False)


def test_an_absolute_link_is_followed_inside_the_root(tree):
    (tree.path / "mnt/raid").mkdir(parents=True)
    (tree.path / "images").symlink_to("/mnt/raid")
    tree.write("proc/1/mountinfo", f"{ROOT}\n30 22 9:0 / /mnt/raid rw - ext4 /dev/md0 ro")
    assert read_disks(tree.root, ["/images"])[0].space.read_only


def test_a_loop_of_links_is_unknown(tree):
    (tree.path / "loop").symlink_to("/loop")
    assert isinstance(read_disks(tree.root, ["/loop"])[0].space, Unknown)


def test_an_immutable_image_is_left_out_since_it_is_always_full(tree):
    tree.write("proc/1/mountinfo", "22 1 7:0 / / ro - squashfs /dev/loop0 ro")
    assert read_disks(tree.root, ["/"]) == ()


@pytest.mark.parametrize(
    ("mount", "access"),
    [
        ("/var rw - ext4 /dev/sdb ro,errors=remount-ro", Access.WENT_READ_ONLY),
        ("/var rw - ext4 /dev/sdb rw,emergency_ro", Access.WENT_READ_ONLY),
        ("/var/my\\040data rw shared:4 - btrfs /dev/sdb ro,subvol=/", Access.WENT_READ_ONLY),
        ("/var ro - ext4 /dev/sda1 rw", Access.NORMAL),  # a read-only bind mount
        ("/var ro - ext4 /dev/dm-0 ro", Access.IMMUTABLE),
        ("/var rw - erofs /dev/loop0 ro", Access.IMMUTABLE),
        ("/var/my rw - ext4 /dev/sdb ro", Access.NORMAL),  # another folder
    ],
)
def test_only_a_filesystem_that_gave_up_counts_as_read_only(mount, access):
    assert access_of(f"{ROOT}\n30 22 8:16 / {mount}\n", "/var/my data") is access
