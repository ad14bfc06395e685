"""Who has each GPU, on a made-up host."""

import shutil

import pytest

from smid.host.processes.pods import CHECKPOINT
from smid.host.processes.uses import UseReader
from smid.host.resources import read_pressure
from smid.model.gpu import DriverState, Gpu, Nvidia
from smid.model.reading import UNSUPPORTED, Unknown
from smid.model.snapshot import Npu, Pressure, Snapshot
from tests.lab.smid import smid as smid
from tests.lab.tree import Tree

UUIDS = [f"GPU-0000000{n}-1111-2222-3333-444455556666" for n in range(3)]
INSTANCE = "MIG-00000002-1111-2222-3333-444455556666"


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


@pytest.fixture
def reader(tree):
    return UseReader(tree.root)


def host(*pids):
    """Three GPUs, whose minor numbers run against their indexes."""
    pids = [*pids, (), (), ()]
    gpus = [
        Gpu(pci=f"g{n}", uuid=UUIDS[n], index=n, minor=2 - n, pids=pids[n], mig_uuids=(INSTANCE,) * (n == 2))
        for n in range(3)
    ]
    return Snapshot(nvidia=Nvidia(state=DriverState.OK, gpus=tuple(gpus)))


def uses(reader, snapshot):
    return [(use.gpu, use.holder, *(process.name for process in use.processes)) for use in reader.read(snapshot)]


def test_processes_belong_to_their_pod_job_or_user(tree, reader):
    tree.write("etc/passwd", "root:x:0:0::/root:/bin/sh\nalice:x:1000:1000::/home/alice:/bin/sh")
    in_pod = tree.add_gpu_process("python", "nvidia2", cgroup=tree.add_pod("ml/train-0", UUIDS[0]))
    in_job = tree.add_gpu_process("gmx", "nvidia1", cgroup=tree.add_job(4711, "1"))
    users = tuple(tree.add_gpu_process("a.out", "nvidia0", uid=uid) for uid in (1000, 2000))
    assert uses(reader, host((in_pod,), (in_job,), users)) == [
        ("g0", "pod ml/train-0", "python"),
        ("g1", "job 4711", "gmx"),
        ("g2", "user 2000", "a.out"),
        ("g2", "user alice", "a.out"),
    ]


def test_a_pid_counts_only_if_it_has_that_gpu_open(tree, reader):
    strangers = tree.add_gpu_process("sshd", "null"), tree.add_gpu_process("other", "nvidia21"), 0, 4_000_000_000
    assert uses(reader, host(strangers)) == []


def test_monitors_are_no_holders(tree, reader):
    monitors = tuple(tree.add_gpu_process(name, "nvidia2") for name in ("nv-hostengine", "dcgm-exporter", "nvtop"))
    assert uses(reader, host(monitors)) == []


def test_an_allocation_needs_no_process_and_ends_with_its_pod(tree, reader):
    ended = tree.add_pod("ml/done", UUIDS[0])
    tree.add_pod("ml/shared", f"{UUIDS[1]}::3", f"{UUIDS[1]}::4")
    tree.add_pod("ml/slice", INSTANCE, resource="nvidia.com/mig-1g.10gb")
    tree.add_pod("ml/network", "0", resource="rdma/hca")
    assert uses(reader, host()) == [("g0", "pod ml/done"), ("g1", "pod ml/shared"), ("g2", "pod ml/slice")]
    tree.end_pod(ended)
    assert [gpu for gpu, _ in uses(reader, host())] == ["g1", "g2"]


def test_under_hami_the_gpu_is_the_one_that_the_container_got(tree, reader):
    tree.add_pod("ml/small", f"{UUIDS[0]}-7", response=f"\n\x16NVIDIA_VISIBLE_DEVICES\x12({UUIDS[1]}\n".encode())
    assert uses(reader, host()) == [("g1", "pod ml/small")]
    assert reader.sharing() == ("hami",)


def test_a_slurm_job_holds_its_gpus_until_its_cgroup_goes(tree, reader):
    tree.add_job(4711, "0,2")
    tree.add_job(4712, "")
    assert uses(reader, host()) == [("g0", "job 4711"), ("g2", "job 4711")]
    shutil.rmtree(tree.path / "sys/fs/cgroup/system.slice/slurmstepd.scope/job_4711")
    assert uses(reader, host()) == []


def test_a_gpu_that_stops_answering_keeps_its_holders_while_they_live(tree, reader):
    pid = tree.add_gpu_process("python", "nvidia2")
    tree.add_pod("ml/train-0", UUIDS[1])
    before, silent = uses(reader, host((pid,))), Snapshot(nvidia=Nvidia(state=DriverState.TIMEOUT))
    assert uses(reader, silent) == before == [("g0", "user 0", "python"), ("g1", "pod ml/train-0")]
    tree.end_process(pid)
    assert uses(reader, silent) == before[1:]


def test_without_a_list_from_the_driver_open_files_tell(tree, reader):
    tree.add_gpu_process("old", "nvidia2")
    tree.add_gpu_process("mindspore", "davinci3", cgroup=tree.add_pod("ml/npu", "Ascend910-3", "Ascend910-4"))
    npus = tuple(Npu(pci=f"n{n}", card=n, chip=0, index=n) for n in (3, 4, 5))
    assert uses(reader, Snapshot(nvidia=host(UNSUPPORTED).nvidia, npus=npus)) == [
        ("g0", "user 0", "old"),
        ("n3/0", "pod ml/npu", "mindspore"),
        ("n4/0", "pod ml/npu"),
    ]


@pytest.mark.parametrize("text", ["", "{", '{"Data": {"PodDeviceEntries": [7]}}', '{"a":' * 100_000], ids=range(4))
def test_a_damaged_checkpoint_hides_no_process(tree, reader, text):
    tree.write(CHECKPOINT, text)
    assert uses(reader, host((tree.add_gpu_process("python", "nvidia2"),))) == [("g0", "user 0", "python")]
    assert isinstance(reader.sharing(), Unknown)


def test_replicas_are_time_slices_unless_mps_serves_them(tree, reader):
    assert reader.sharing() == ()
    tree.add_pod("ml/shared", f"{UUIDS[0]}::0")
    assert reader.sharing() == ("time-slicing",)
    tree.write("run/nvidia/mps/nvidia.com/gpu/pipe/control", "")
    assert reader.sharing() == ("mps",)


def test_pressure_is_that_of_the_last_minute(tree):
    assert read_pressure(tree.root) == UNSUPPORTED
    tree.set_pressure(cpu=12.5, io=3)
    assert read_pressure(tree.root) == Pressure(cpu=12.5, io=3)


def test_a_snapshot_of_the_host_carries_uses_and_pressure(smid):
    pid = smid.tree.add_gpu_process("python", "nvidia3", cgroup=smid.tree.add_pod("ml/train-0", smid.nvml.uuid(3)))
    smid.nvml.set(3, pids=[pid])
    smid.tree.set_pressure(cpu=1, io=2)
    snapshot = smid.json("snapshot")["snapshot"]
    [use] = snapshot["uses"]
    assert (use["gpu"], use["holder"], use["processes"][0]["pid"]) == (smid.gpus[3], "pod ml/train-0", pid)
    assert snapshot["pressure"]["io"] == 2
