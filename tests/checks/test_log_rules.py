import csv
import io
import json

import pytest

from smid.captures.logs.reader import SavedLog
from smid.checks.nic_log import MLX5
from smid.health.check import Context
from smid.health.matcher import Matcher
from smid.model.findings import Finding, Recovery
from tests.health.bench import catalog

RULES = [rule for check in catalog().checks for rule in check.log_rules]
DEVICE = "0000:41:00.0"
NIC = f"mlx5_core {DEVICE}: "
SWITCH = f"nvidia-nvswitch0: SXid (PCI:{DEVICE}): "


def scan(text):
    """Each finding with its rule's kind. A rule sees only messages with one of its own keywords."""
    log, matcher = SavedLog(io.BytesIO(text.encode()), catalog().keywords), Matcher(catalog().checks)
    found = [
        (rule.kind, finding)
        for record in log
        for _, rule, finding in matcher.match(record, log.driver_version)
        if isinstance(finding, Finding)
    ]
    assert log.is_log, text
    return found


def test_every_labelled_line_is_judged_as_labelled(data):
    for row in map(json.loads, (data / "kernel-lines.jsonl").read_text().splitlines()):
        found = scan(row["line"])
        severities = {finding.severity for _, finding in found}
        if row["expect"] in ("faulty", "tolerated", "noticed"):
            ((kind, finding),) = found
            assert (kind, finding.code) == (row["kind"], row["code"]), row
            assert finding.subject.startswith(row["pci"]) if row["pci"] else not finding.subject, row
        if row["expect"] != "noticed":
            assert ("faulty" in severities) == (row["expect"] == "faulty"), row
        if row["expect"] == "silent":
            assert severities <= {"info"}, row


def test_real_logs_are_judged_by_their_faults_alone(data):
    folder = data / "kernel-logs/gpud"
    assert scan((folder / "kmsg.1.log").read_text()) == []
    found = scan((folder / "dmesg-with-xid-119.log").read_text())
    assert {finding.reason.name for _, finding in found} == {"xid-119", "nvrm-reset-required"}


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (NIC + "poll_health:792:(pid 0): Fatal error 3 detected", "mlx5-fatal"),
        (NIC + "device's health compromised - reached miss count", "mlx5-firmware-error"),
        (NIC + "print_health_info:386:(pid 0): synd 0x1: firmware internal error", "mlx5-firmware-error"),
        (
            NIC + "print_health_info:4:(pid 0): Health issue observed, High temperature, severity(2) CRITICAL:",
            "mlx5-hot",
        ),
        (NIC + "temp_warn:171:(pid 0): High temperature on sensors with bit set 0 8000000000000000", "mlx5-hot"),
        (
            NIC + "port_module:247:(pid 0): Port module event[error]: module 1, Cable error, Bus stuck",
            "mlx5-cable-error",
        ),
        (NIC + "wait_func:1:(pid 6): cmd[0]: MODIFY_CQ(0x403) No done completion", "mlx5-command-timeout"),
        (NIC + "mlx5_pcie_event:299:(pid 9): Detected insufficient power on the PCIe slot (27W).", "mlx5-slot-power"),
        (f"pcieport 0000:40:01.1: AER: Uncorrectable (Fatal) error message received from {DEVICE}", "aer-fatal"),
        (f"pcieport 0000:40:01.1: AER: Multiple Uncorrected (Non-Fatal) error received: {DEVICE}", "aer-nonfatal"),
        (f"pcieport 0000:40:01.1: AER: Multiple Correctable error message received from {DEVICE}", "aer-corrected"),
        (f"vfio-pci {DEVICE}: AER: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Inaccessible", "aer-fatal"),
        (NIC + "PCIe Bus Error: severity=Corrected, type=Physical Layer, id=4100(Receiver ID)", "aer-corrected"),
        (f"nvidia {DEVICE}: CXL Bus Error: severity=Uncorrectable (Fatal), type=Data Link Layer", "aer-fatal"),
        (f"pcieport {DEVICE}: DPC: containment event, status:0x1f05 source:0x4200", "aer-fatal"),
        (f"pcieport {DEVICE}: DPC: containment event, status:0x2007: RP PIO error detected", "aer-fatal"),
        (
            f"pcieport 0000:40:01.1: DPC: containment event, status:0x1f05, ERR_FATAL received from {DEVICE}",
            "aer-fatal",
        ),
        (SWITCH + "19999, Fatal, Link 3 something new", "sxid-fatal"),
        (SWITCH + "20034, Non-fatal, Link 3 not Fatal", "sxid-nonfatal"),
        (SWITCH + "10004, NVSWITCH Temperature 102C | TSENSE WARN Threshold 102C", "sxid-hot"),
        (SWITCH + "10004, PMGR OVERT Threshold reached. Shutting Down", "sxid-fatal"),
        (SWITCH + "10006, NVSWITCH Temperature 110C | OVERT Threshold 110C", "sxid-fatal"),
        (SWITCH + "10005, Thermal slowdown Disengaged", "sxid-nonfatal"),
        (f"nvidia: probe of {DEVICE} failed with error -1", "probe-failed"),
        (NIC + "probe with driver mlx5_core failed with error -110", "probe-failed"),
        (f"pcieport {DEVICE}: AER: device recovery failed", "aer-unrecovered"),
        (f"NVRM: GPU {DEVICE}: RmInitAdapter failed! (0x62:0x40:1860)", "nvrm-init-failed"),
    ],
)
def test_other_spellings_name_their_reason_and_device(message, reason):
    ((kind, finding),) = scan(f"[ 1.0] {message}")
    assert (finding.reason.name, finding.subject) == (reason, DEVICE)
    assert finding.reason in next(rule for rule in RULES if rule.kind == kind).reasons


@pytest.mark.parametrize(
    ("message", "severity"),
    [
        ("EDAC MC0: 1 UE on mc#0csrow#2channel#1 (csrow:2 channel:1 page:0x0 offset:0x0 grain:64)", "faulty"),
        ("EDAC MC0: 1 UE multi-bit ECC on unknown memory (node:0 card:1)", "faulty"),
        ('EDAC MC0: UE page 0x1, offset 0x0, grain 8, row 1, labels ":": i5000', "faulty"),
        ("EDAC MC0: 3 CE single-bit ECC on UE slot (node:0)", "degraded"),
        ("mce: Uncorrected hardware memory error in user-access at 3c8f1b400", "faulty"),
        ("mce: [Hardware Error]: CPU 3: Machine Check Exception: f Bank 1: bd80000000100134", "faulty"),
        ("Memory failure: 0x7e025e: recovery action for dirty LRU page: Recovered", "degraded"),
        ("MCE 0x7e025e: Killing train:4 due to hardware memory corruption", "degraded"),
    ],
)
def test_only_an_uncorrected_memory_error_is_faulty(message, severity):
    assert [(kind, finding.severity) for kind, finding in scan(f"[ 1.0] {message}")] == [("memory", severity)]


def test_refused_register_reads_are_no_finding():
    refusal = "mlx5_cmd_out_err:838:(pid 1441871): ACCESS_REG(0x805) op_mod(0x1) failed, status bad operation(0x2)"
    assert scan(f"[ 1.0] {NIC}{refusal}\n" * 100) == []


@pytest.mark.parametrize(
    "message",
    [
        NIC + "print_health_info:4:(pid 0): Health issue observed, firmware internal error, severity(6) INFO:",
        NIC + "Port module event: module 1, Cable unplugged",
        "pcieport 0000:00:01.0: AER: enabled with IRQ 26",
        "pcieport 0000:00:01.0: DPC: error containment capabilities: Int Msg #0, RPExt+ PoisonedTLP+",
        "EDAC MC: Ver: 3.0.0",
        "mce: [Hardware Error]: Machine check events logged",
        "mce: [Hardware Error]: CPU 0: Machine Check: 0 Bank 7: 8c00004000010090",  # corrected
        f"nvidia {DEVICE}: probe with driver nvidia failed with error -517",  # only put off
        "x[1]: segfault in EDAC MC0: 1 UE memory read error",
        f"x[1]: segfault in {NIC}poll_health:1:(pid 0): Fatal error 1 detected",
        f"x[1]: segfault in {SWITCH}20034, Fatal, Link 1",
        f"x[1]: segfault in pcieport {DEVICE}: AER: Uncorrected (Fatal) error received: id=0010",
    ],
)
def test_routine_and_quoted_messages_are_no_finding(message):
    assert scan(f"[ 1.0] {message}") == []


def test_a_nic_that_recovers_by_itself_withdraws_its_fault():
    message = NIC + "mlx5_health_try_recover:345:(pid 7): health recovery succeeded"
    assert list(MLX5.judge(message, Context())) == [Recovery(DEVICE, withdraws=("mlx5-fatal",))]


def test_an_sxid_that_does_not_say_is_faulty_only_if_it_always_is(data):
    grave = {10007, 20034, 25010, 26006, 26008}  # by the driver's source, which the catalog does not go by
    for row in csv.DictReader((data / "xid/sxid_catalog.csv").read_text().splitlines()):
        ((_, finding),) = scan(f"{SWITCH}{row['code']}, {row['name']}")
        assert (finding.severity == "faulty") == (
            row["gpud_flag_class"] == "always_fatal" or int(row["code"]) in grave
        ), row


@pytest.mark.parametrize(
    ("message", "action"),
    [
        ("20034, Fatal, Link 30 LTSSM Fault Up", "reset-gpu"),
        ("25010, Link 3 failed to train", "reset-gpu"),
        ("26006, SOE HALTED", "reboot"),
        ("26008, SOE Watchdog error", "reboot"),
        ("10007, IO failure", "reboot"),
        ("12020, Fatal, Link 2 egress sequence ID error", "reboot"),
    ],
)
def test_a_grave_sxid_asks_for_the_least_that_mends_it(message, action):
    ((_, finding),) = scan(SWITCH + message)
    assert (finding.severity, finding.action) == ("faulty", action)


@pytest.mark.parametrize(
    ("heading", "frame", "reasons"),
    [
        ("INFO: task a:9 blocked for more than 120 seconds.", " uvm_x+0x1/0x2 [nvidia_uvm]", ["nvidia-task-hung"]),
        ("BUG: kernel NULL pointer dereference, address: 0", "RIP: 0010:_nv01rm+0x1/0x2 [nvidia]", ["nvidia-oops"]),
        ("INFO: task a:9 blocked for more than 120 seconds.", " ? uvm_x+0x1/0x2 [nvidia_uvm]", []),
        ("INFO: task a:9 blocked for more than 120 seconds.", " nfs_wait+0x1/0x2 [nfs]", []),
        ("WARNING: CPU: 3 PID: 9 at a.c:1 f+0x1/0x2", " uvm_x+0x1/0x2 [nvidia_uvm]", []),
    ],
)
def test_a_trace_counts_only_if_it_is_a_hang_or_a_crash_inside_the_driver(heading, frame, reasons):
    assert [it.reason.name for _, it in scan(f"[ 1.0] {heading}\n[ 1.0] Call Trace:\n[ 1.0] {frame}\n")] == reasons
