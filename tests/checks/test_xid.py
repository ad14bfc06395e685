import csv

import pytest

from smid.checks.xid import CHECK
from smid.checks.xid_recovery import recovery_action
from smid.health.check import Context
from smid.model.findings import Clears, Recovery
from tests.health.bench import Bench

GPU = "0000:3b:00"
# Names that a process can give itself, within the kernel's 15 characters.
NAMES = ["train", "Fatal", "Nonfatal", "a, Fatal XC0 i0", "a, Nonfatal, b", "(0x1 0x2), ", "to 0x2 (x)", "a\nb", ""]


def judge(message, driver=None):
    return [found for rule in CHECK.log_rules for found in rule.judge(message, Context(driver))]


def xid(code, text="", driver=None):
    return judge(f"NVRM: Xid (PCI:{GPU}): {code}{', ' if text else ''}{text}", driver)


def outcome(code, text="", driver=None):
    finding = xid(code, text, driver)[0]
    assert (finding.reason.name, finding.code, finding.subject) == (f"xid-{code}", code, GPU)
    return finding.severity, finding.action


def link5(word, info, status):
    return f"RLW_UNIT {word} XC0 i0 Link 03 (0x{info:08x} 0x{status:08x} 0x00000000 0x00000000)"


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_every_code_has_one_explained_reason():
    reasons = [reason for reason in CHECK.reasons if reason.name.startswith("xid-")]
    assert [reason.name for reason in reasons] == [f"xid-{code}" for code in range(1, 183)]
    for reason in reasons:
        assert reason.summary.endswith(".")
        assert reason.advice.endswith(".")
        assert reason.clears is not Clears.READING
        assert (reason.effect == "gpu-down") == (reason.severity == "faulty")
        assert reason.steady or not (reason.severity == "degraded" and reason.clears is Clears.QUIET)


def test_treatments_agree_with_nvidias_catalog(data):
    exact = {
        "RESET_GPU": ("faulty", "reset-gpu"),
        "WORKFLOW_XID_48": ("faulty", "reset-gpu"),
        "RESTART_BM": ("faulty", "reboot"),
        "RESTART_VM": ("faulty", "reboot"),
        "CHECK_MECHANICALS": ("faulty", "inspect"),
        "RESTART_APP": ("info", "restart-app"),
    }
    for row in rows(data / "xid/xid_catalog.csv"):
        found = outcome(int(row["code"]))
        if row["immediate_action"] in exact:
            assert found == exact[row["immediate_action"]], row
        else:
            assert found[0] != "faulty", row


def test_only_link_errors_are_symptoms_of_a_dead_peer():
    symptoms = {reason.name for reason in CHECK.reasons if reason.symptom_of and reason.name.startswith("xid-")}
    assert symptoms == {f"xid-{code}" for code in (74, *range(144, 151), 155)}


@pytest.mark.parametrize("code", [13, 31, 43, 45, 69, 94])
@pytest.mark.parametrize("name", NAMES)
def test_application_xids_are_events(code, name):
    assert outcome(code, f"pid=7, name={name}, Ch 00000001 caused by previous Xid 31")[0] == "info"


@pytest.mark.parametrize(("cause", "severity"), [(79, "degraded"), (149, "degraded"), (109, "info"), (13, "info")])
def test_xid_45_tells_of_a_grave_cause_that_the_log_may_have_lost(cause, severity):
    assert outcome(45, f"pid=7, name=train, Ch 00000001 caused by previous Xid {cause}")[0] == severity


def test_an_unknown_code_is_shown_and_can_be_named():
    assert outcome(999) == ("info", "none")
    assert CHECK.reason_named("xid-999") == xid(999)[0].reason
    assert CHECK.reason_named("xid-79").clears is Clears.BOOT
    assert [CHECK.reason_named(name) for name in ("xid-", "xid-079", "xid-x", "79", "xid-" + "9" * 5000)] == [None] * 5


@pytest.mark.parametrize("name", NAMES)
def test_the_lines_own_word_decides_whatever_the_process_is_called(name):
    process = f"pid=7, name={name}, "
    assert outcome(145, process + link5("Nonfatal", 0xFFFF, 1)) == ("info", "none")
    assert outcome(149, process + link5("Fatal", 0xFFFF, 1)) == ("faulty", "reset-gpu")
    assert outcome(145, process + "RLW error")[0] == "info"


@pytest.mark.parametrize("code", [74, *range(144, 151), 154])
def test_a_bare_number_from_nvml_is_an_event(code):
    assert outcome(code) == outcome(code, "pid=7, name=Fatal") == ("info", "none")


@pytest.mark.parametrize(
    ("driver", "column", "second"),
    [
        ("570.86.15", "intrinfo_v1_before_r575", "action2_intrinfo_v1"),
        ("575.51", "intrinfo_v2_r575_on", "action2_intrinfo_v2"),
    ],
)
def test_nvlink5_decoding_agrees_with_nvidias_table(data, driver, column, second):
    expected = {
        "RESET_GPU": ("faulty", "reset-gpu"),
        "IGNORE": ("info", "none"),
        "XID_154_EVAL": ("info", "restart-app"),
    }
    for row in rows(data / "xid/nvlink5_decode.csv"):
        word = "Nonfatal" if row["severity"].startswith("Non") else "Fatal"
        cases = [(row[column], row["action"])] + [(row[second], row["action2"])] * bool(row["action2"])
        for pattern, action in cases:
            for status in (row["error_status"] or "0x1234").split("/"):
                for free_bits in "01":
                    text = link5(word, int(pattern.replace("-", free_bits), 2), int(status, 16))
                    assert outcome(int(row["xid"]), text, driver) == expected[action], row
                    assert outcome(int(row["xid"]), text) == expected[action], row


def test_the_drivers_version_chooses_the_layout():
    text = link5("Nonfatal", 0x86, 1)  # from R575, a receive error that needs a reset
    assert [outcome(145, text, driver)[0] for driver in ("570.1", "580.65.06", None)] == ["info", "faulty", "faulty"]


@pytest.mark.parametrize(
    ("registers", "severity"),
    [
        ((0x1, 0, 0, 0, 0, 0, 0), "info"),
        ((0x40900003, 0, 0, 0x30000, 0x100000, 0, 0), "info"),
        ((0x101, 0, 0, 0, 0, 0, 0), "faulty"),
        ((0x1, 0, 0x1, 0, 0, 0, 0), "faulty"),
        ((0, 0, 0, 0x40000, 0, 0, 0), "faulty"),
        ((0, 0, 0, 0, 0, 0, 0), "faulty"),
    ],
)
def test_xid_74_is_judged_by_its_registers(registers, severity):
    text = f"pid=1, name=a, b, NVLink: fatal error detected on link 2({', '.join(map(hex, registers))})"
    assert outcome(74, text)[0] == severity


@pytest.mark.parametrize(
    ("value", "severity", "action"),
    [
        (1, "faulty", "reset-gpu"),
        (2, "faulty", "reboot"),
        (3, "degraded", "restart-app"),
        (4, "faulty", "reset-gpu"),
        (5, "degraded", "none"),
        (6, "faulty", "reset-gpu"),
        (7, "faulty", "reboot"),
        (0x1F, "degraded", "none"),
    ],
)
def test_xid_154_follows_the_driver_there_and_back(value, severity, action):
    change = "pid=1, name=to 0x2 (x), GPU recovery action changed from {:#x} (Old) to {:#x} (New)".format
    assert outcome(154, change(0, value)) == recovery_action(value)[1:] == (severity, action)
    finding, recovery = xid(154, change(value, 0))
    assert finding.severity == "info"
    assert recovery == Recovery(GPU, reset=action == "reset-gpu", withdraws=("xid-154",))


def test_a_pending_bank_remap_waits_for_an_idle_node():
    text = "Bank Remapper: New bank marked for remapping, reset gpu to activate."
    assert outcome(177, text) == ("degraded", "reset-gpu")


def test_power_smoothing_that_comes_back_withdraws_its_fault():
    assert outcome(163)[0] == "degraded"
    assert xid(162)[1] == Recovery(GPU, withdraws=("xid-163",))


@pytest.mark.parametrize(
    "message",
    [
        "NVRM: GPU 0000:3B:00.0: GPU has fallen off the bus.",
        "NVRM: GPU at 0000:3b:00.0 has fallen off the bus.",
        "NVRM: GPU at PCI:0000:3b:00: GPU has fallen off the bus.",
        "NVRM: The NVIDIA GPU 0000:3b:00.0 (PCI ID: 10de:1db6) installed in this\nNVRM: system has fallen off the bus",
        "NVRM: The NVIDIA GPU 0000:3b:00.0\n   NVRM: (PCI ID: 10de:26b5) installed in this system has\n"
        "   NVRM: fallen off the bus and is not responding to commands.",
    ],
)
def test_a_gpu_off_the_bus_is_known_in_every_spelling(message):
    (finding,) = judge(message)
    assert (finding.reason.name, finding.subject[:10], finding.action) == ("nvrm-fell-off-bus", GPU, "reboot")


@pytest.mark.parametrize(
    "message",
    [
        "a.out[1]: segfault in NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.",
        "NVRM: The NVIDIA GPU 0000:3b:00.0 (PCI ID: 10de:06d1)\nNVRM: installed in this system is not supported",
        "NVRM: process 'GPU has fallen off the bus' exited",
        "NVRM: Xid (PCI:0000:3b:00): " + "7" * 5000,
    ],
    ids=lambda message: message[:40],
)
def test_lookalikes_are_text(message):
    assert judge(message) == []


def test_loading_the_driver_is_a_reset_of_every_gpu():
    assert judge("NVRM: loading NVIDIA UNIX x86_64 Kernel Module  550.144.03") == [Recovery("", reset=True)]


def test_one_jobs_context_switch_timeout_takes_no_node_out():
    bench = Bench().normal()
    for gpu in range(8):
        bench.xid(gpu, 109, "pid=4711, name=train, Ch 00000008, errorString CTX SWITCH TIMEOUT, Info 0x1c003")
    assert bench.look(60).verdict != "faulty"
