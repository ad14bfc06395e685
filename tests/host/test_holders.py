import pytest

from smid.host.processes.holders import GPU_FILES, NVIDIA_FILES, gpu_users, holders, virtual_machines
from smid.host.root import Root


@pytest.fixture
def root(tmp_path):
    return Root(tmp_path)


def process(root, pid, name="python", opened="/dev/null", **files):
    (root / f"proc/{pid}/fd").mkdir(parents=True)
    (root / f"proc/{pid}/fd/3").symlink_to(opened)
    for file, text in {"comm": name, **files}.items():
        (root / f"proc/{pid}/{file}").write_text(text)


def pids(found):
    return [holder.pid for holder in found]


def test_holders_are_those_whose_descriptors_or_mappings_show_the_device(root):
    process(root, 1, opened="/dev/nvidia1")
    process(root, 2, opened="/dev/nvidia10")
    process(root, 3, maps="7f00-7f01 rw-s 00000000 00:05 9   /dev/nvidia1 (deleted)\n7f01-7f02 r--p 0 0:0 0\n")
    process(root, 4, opened="/var/log/nvidia1", maps="7f00-7f01 r-xp 0 08:01 9   /usr/lib/libnvidia-ml.so.1\n")
    process(root, 5, opened="/dev/nvidia-caps/nvidia-cap1")
    (root / "proc/6").mkdir()  # ended meanwhile
    assert pids(holders(root, "nvidia1")) == [1, 3]
    assert pids(holders(root, GPU_FILES)) == [1, 2, 3]
    assert pids(holders(root, NVIDIA_FILES)) == [1, 2, 3, 5]


def test_smid_and_nvidias_daemons_are_no_users(root):
    process(root, 10, opened="/dev/nvidia0", status="PPid:\t7\n")
    process(root, 11, "nvidia-persiste", "/dev/nvidia0")
    process(root, 12, opened="/dev/nvidia0", status="PPid:\t70\n")
    process(root, 13, opened="/dev/davinci2")
    process(root, 14, "nvsm_core", "/dev/nvidia0")
    (root / "proc/self").symlink_to("7")
    assert pids(gpu_users(root)) == [12, 13]


def test_a_holder_is_named_harmlessly_with_its_job(root):
    process(root, 9, "a\x1b[2J", "/dev/nvidia0", cgroup="0::/system.slice/slurmstepd.scope/job_4711/step_0\n")
    assert str(gpu_users(root)[0]) == r"a\x1b[2J (pid 9, job 4711)"


def test_a_vfio_holder_counts_unless_it_is_known_to_have_no_gpu(root):
    for group, kind in ((1, "0x020000"), (2, "0x030200")):
        device = root / f"sys/kernel/iommu_groups/{group}/devices/0000:0{group}:00.0"
        device.mkdir(parents=True)
        (device / "class").write_text(kind)
    for pid, file in enumerate(("1", "2", "3", "devices/vfio0", "vfio"), 1):
        process(root, pid, opened=f"/dev/vfio/{file}")
    assert pids(virtual_machines(root)) == [2, 3, 4]
