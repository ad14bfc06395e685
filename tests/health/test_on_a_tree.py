"""The checks behind the real readers: a made-up sysfs, and pynvml on the fake library."""

import json

import pytest

from tests.lab.nvml import Code, FakeNvml

NIC = "0000:19:00.0"


def found(status):
    return {(it["reason"], it["subject"]) for it in status["incidents"]}


def test_faults_of_every_reader_reach_their_checks_and_a_scrubbed_snapshot(smid):
    tree, gpus = smid.tree, smid.gpus
    tree.add_nic("mlx5_0", NIC)
    tree.add_nvswitch("0000:05:00.0")
    tree.add_service("fabric-manager")
    assert smid.run("check").returncode == 0
    tree.stop_service("fabric-manager")
    tree.set_link(gpus[0], width=4)
    smid.nvml.set(1, remap_failed=1)
    smid.nvml.set(2, clock_events=0x80)
    smid.xid(3, 92)
    smid.configure(expect={"ports": 2})
    expected = {
        ("fabric-manager-down", "fabric-manager"),
        ("pcie-narrow", gpus[0]),
        ("remap-failed", gpus[1]),
        ("power-brake", gpus[2]),
        ("xid-92", gpus[3]),
        ("nic-too-few", ""),
    }
    result = smid.run("check", "--json")
    assert (result.returncode, found(json.loads(result.stdout))) == (2, expected)
    smid.do("snapshot", "--scrub", smid.folder / "saved.json")
    assert found(smid.json("check", "--from", smid.folder / "saved.json")) == expected


@pytest.mark.parametrize("code", [Code.NOT_SUPPORTED, Code.INVALID_ARGUMENT])
def test_the_end_of_the_links_is_no_fault_and_hides_none(smid, code):
    smid.nvml.set_all(nvlinks=12, past_last_link=code)
    smid.nvml.set(6, links_down=[11])
    assert found(smid.json("check")) == {("nvlink-down", smid.gpus[6])}


def test_a_missing_symbol_disables_one_check(smid):
    FakeNvml(smid.nvml.folder, without=["nvmlDeviceGetNvLinkState", "nvmlDeviceGetRemappedRows"]).set(
        4, clock_events=0x80
    )
    status = smid.json("check")
    assert (status["verdict"], found(status)) == ("degraded", {("power-brake", smid.gpus[4])})


def test_an_excluded_nic_and_refused_register_reads_are_no_fault(smid):
    smid.tree.add_nic("mlx5_0", NIC)
    smid.tree.set_counter("mlx5_0", "symbol_error", "N/A (no PMA)")
    smid.tree.kmsg(f"mlx5_core {NIC}: mlx5_cmd_out_err:838:(pid 7): ACCESS_REG(0x805) op_mod(0x1) failed")
    assert smid.json("check")["verdict"] == "healthy"
    smid.tree.kmsg(f"mlx5_core {NIC}: poll_health:792:(pid 0): Fatal error 3 detected")
    assert smid.json("check")["verdict"] == "faulty"
    smid.configure(host={"exclude": ["mlx5_0"]})
    assert smid.json("check")["verdict"] == "healthy"


def test_a_hung_driver_leaves_check_to_judge_the_rest(smid):
    smid.nvml.hang("nvmlInit")
    smid.xid(3, 79)
    try:
        status = smid.json("check", "--deadline", "8s")
    finally:
        smid.nvml.mend()
    assert found(status) == {("xid-79", smid.gpus[3])}
    assert {it["name"]: it["status"] for it in status["checks"]}["gpu"] == "unknown"


def test_a_remembered_count_holds_on_its_own_machine_and_not_on_a_clone(smid):
    smid.start()
    smid.stop()
    smid.tree.reboot()
    smid.tree.remove(smid.gpus[7])
    smid.nvml.hide(7)
    assert found(smid.json("check")) == {("gpu-missing", smid.gpus[7])}
    smid.tree.write("etc/machine-id", "0123456789abcdef" * 2)
    assert smid.json("check")["verdict"] == "healthy"
    assert len(smid.start()["gpus"]) == 7


def test_the_bridges_of_an_hgx_b200_are_its_switches_and_no_rails(smid):
    smid.tree.add_nic("mlx5_0", NIC)
    for function in range(4):
        smid.tree.add_nic(f"mlx5_{function + 1}", f"0000:05:00.{function}", rate=100)
    (smid.tree.path / "sys/bus/pci/devices/0000:05:00.1/vpd").write_bytes(b"\x82\x04\x00CX-7\x90VA\x0bSMDL=SW_MNG\x78")
    assert found(smid.json("check")) == {("fabric-manager-down", "fabric-manager")}
    smid.tree.add_service("fabric-manager")
    assert smid.json("check")["verdict"] == "healthy"
    smid.configure(expect={"nics": 2})
    assert found(smid.json("check")) == {("nic-too-few", "")}


def test_a_stray_process_is_named_with_its_pid(smid):
    pod = smid.tree.add_gpu_process("train", "nvidia1", cgroup=smid.tree.add_pod("ml/train-0", smid.nvml.uuid(1)))
    pid = smid.tree.add_gpu_process("python", "nvidia2", uid=1000)
    smid.nvml.set(0, pids=[smid.tree.add_gpu_process("Xorg", "nvidia0")])
    smid.nvml.set(1, pids=[pod])
    smid.nvml.set(2, pids=[pid])
    named = f"python, pid {pid}, of user 1000"
    assert named in " ".join(smid.do("check").split())
    smid.tree.add_service("kubelet")
    (incident,) = smid.json("check")["incidents"]
    assert (incident["subject"], incident["severity"], named in incident["summary"]) == (smid.gpus[2], "degraded", True)
