import sys

import pytest

from smid.model.repair import Target
from smid.model.settings import RepairSettings, Settings
from smid.model.snapshot import Service, ServiceName
from smid.remediations.load_module import REMEDIATION as LOAD
from smid.remediations.reboot import REMEDIATION as REBOOT
from smid.remediations.restart_service import REMEDIATION as RESTART
from smid.remediations.site import COMMAND as SITE_COMMAND
from smid.repair.remediation import Failed, Refused, Skipped

FABRIC = Target(kind="service", subject="fabric-manager")
UNIT = "nvidia-fabricmanager.service"


def see_fabric_manager(host, **fields):
    host.see(services=(Service(name=ServiceName.FABRIC_MANAGER, **{"unit": UNIT, **fields}),))


def test_a_dead_service_is_restarted_under_running_jobs(host):
    see_fabric_manager(host)
    host.process(500, "python", "nvidia0")
    host.run(RESTART, FABRIC)
    assert host.changes == [f"systemctl reset-failed {UNIT}", f"systemctl restart {UNIT}"]


@pytest.mark.parametrize("in_snapshot", [True, False])
def test_a_running_fabric_manager_is_restarted_only_when_no_job_runs(host, in_snapshot):
    see_fabric_manager(host, running=in_snapshot)
    host.service("nvidia-fabricmanager", 41, "nv-fabricmanager", "nvidia0")
    assert host.run(RESTART, FABRIC) == f"restarted {UNIT}"
    host.process(500, "python", "nvidia0")
    with pytest.raises(Skipped, match="would break python"):
        host.run(RESTART, FABRIC)


@pytest.mark.parametrize("fields", [{"containerized": True}, {"unit": None}])
def test_a_service_that_is_not_systemds_is_left(host, fields):
    see_fabric_manager(host, **fields)
    with pytest.raises(Skipped):
        host.run(RESTART, FABRIC)
    assert host.changes == []


def test_a_restart_that_fails_says_why_in_one_harmless_line(host):
    see_fabric_manager(host)
    host.commands.on("systemctl restart", status=1, output="Job \x1b[31mfailed")
    with pytest.raises(Failed, match=r"status 1: Job \\x1b\[31mfailed$"):
        host.run(RESTART, FABRIC)


def test_a_missing_module_is_loaded(host):
    host.run(LOAD, Target(kind="module", subject="nvidia_peermem"))
    assert host.changes == ["modprobe nvidia_peermem"]


@pytest.mark.parametrize(
    ("name", "why"), [("nvidia-uvm", "already loaded"), ("-r", "no name"), ("ib_umad", "Network Operator")]
)
def test_a_module_that_is_not_smids_to_load_is_left(host, name, why):
    host.write("run/mellanox/drivers/.driver-ready")
    with pytest.raises(Skipped, match=why):
        host.run(LOAD, Target(kind="module", subject=name))
    assert host.changes == []


def test_a_reboot_waits_for_no_stuck_job_but_never_ends_a_virtual_machine(host):
    host.process(500, "python", "nvidia0")
    host.run(REBOOT)
    host.process(600, "qemu-system-x86_64", "vfio/12")
    host.write("sys/kernel/iommu_groups/12/devices/0000:2a:00.0/class", "0x030200\n")
    with pytest.raises(Refused, match=r"qemu-system-x86 \(pid 600\)"):
        host.run(REBOOT)
    assert host.changes == ["systemctl reboot"]


def test_a_tree_without_systemctl_is_not_rebooted(bare):
    with pytest.raises(Skipped, match="systemctl"):
        bare.run(REBOOT)


def test_a_reboot_and_the_sites_command_each_need_their_own_setting():
    reboot, command = (
        Settings(repair=RepairSettings(**each)) for each in ({"allow_reboot": True}, {"command": ("x",)})
    )
    assert [REBOOT.allowed(each) for each in (Settings(), reboot, command)] == [False, True, False]
    assert [SITE_COMMAND.allowed(each) for each in (Settings(), reboot, command)] == [False, False, True]


def test_the_sites_command_is_told_what_is_wrong_and_meets_no_shell(bare, tmp_path):
    script = (
        "import os, sys; names = 'NODE INCIDENT REASON SUBJECT UUID'.split();"
        "print(*(os.environ['SMID_' + name] for name in names), sys.argv[2], file=open(sys.argv[1], 'w'))"
    )
    bare.run(SITE_COMMAND, command=(sys.executable, "-c", script, str(tmp_path / "told"), "$HOME"))
    assert (tmp_path / "told").read_text() == "gpu-17 i1 xid-119 0000:18:00.0 GPU-aa $HOME\n"
