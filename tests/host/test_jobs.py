"""Slurm jobs whose cgroups are named by SLUID, as from 26.05."""

import pytest

from smid.host.processes.proc import owner_of
from smid.host.processes.uses import UseReader
from smid.model.gpu import DriverState, Gpu, Nvidia
from smid.model.snapshot import Snapshot
from tests.lab.tree import Tree

SLUID = "s5K1KKYAYG5D00"
STEP = f"/system.slice/slurmstepd.scope/{SLUID}/step_0"


@pytest.mark.parametrize(
    ("cgroup", "owner"),
    [
        (f"{STEP}/user/task_0", f"job {SLUID}"),
        (f"{STEP}/user/task_0/job_7", f"job {SLUID}"),
        (f"/system.slice/gpu17_slurmstepd.scope/{SLUID}", f"job {SLUID}"),
        ("/system.slice/slurmstepd.scope/job_4711/step_0/user/task_0", "job 4711"),
        ("/system.slice/slurmstepd.scope/system", "unit slurmstepd.scope"),
        (f"/user.slice/session-1.scope/{SLUID}", "unit session-1.scope"),
    ],
)
def test_a_cgroup_names_its_job(cgroup, owner):
    assert owner_of(f"0::{cgroup}\n") == owner


@pytest.mark.parametrize(
    ("title", "environment", "holder"),
    [
        ("slurmstepd: [4711.0]", "SLURM_JOB_ID=1\0", "job 4711"),
        ("slurmstepd: [4711.extern stepmgr]", "", "job 4711"),
        ("", "SLURM_JOB_ID=4711\0", "job 4711"),
        ("", "", f"job {SLUID}"),
    ],
)
def test_a_job_with_a_sluid_holds_its_gpus_under_its_number(tmp_path, title, environment, holder):
    tree = Tree(tmp_path)
    stepd = tree.add_process("slurmstepd", cgroup=f"{STEP}/slurm")
    task = tree.add_gpu_process("gmx", "nvidia0", cgroup=f"{STEP}/user/task_0")
    tree.write(f"proc/{stepd}/cmdline", title)
    tree.write(f"proc/{task}/environ", f"{environment}SLURM_STEP_GPUS=0,1\0")
    tree.write(f"sys/fs/cgroup{STEP}/slurm/cgroup.procs", stepd)
    tree.write(f"sys/fs/cgroup{STEP}/user/task_0/cgroup.procs", task)
    gpus = tuple(Gpu(pci=f"g{n}", uuid=f"GPU-{n}", index=n, minor=n, pids=(task,) * (n == 0)) for n in range(3))
    uses = UseReader(tree.root).read(Snapshot(nvidia=Nvidia(state=DriverState.OK, gpus=gpus)))
    assert [(use.gpu, use.holder, len(use.processes)) for use in uses] == [("g0", holder, 1), ("g1", holder, 0)]
