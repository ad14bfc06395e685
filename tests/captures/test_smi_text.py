import io
import re

import msgspec
import pytest

from smid.captures.smi.text import dumps_in
from smid.captures.snapshots import load_capture
from smid.daemon.once import judge_capture
from smid.model.errors import SmidError
from smid.model.gpu import Ecc, Fabric, FabricState, Remap, Retired
from smid.model.pci import Link
from smid.model.reading import Unknown
from tests.health.bench import catalog

VOLTA = """
==============NVSMI LOG==============

Timestamp                           : Tue Mar  4 02:25:32 2025
Driver Version                      : 450.80.02

Attached GPUs                       : 2
GPU 00000000:1A:00.0
    Product Name                    : Tesla V100
    Product Brand                   : Tesla
    ECC Errors
        Volatile
            Double Bit
                Total               : 0
    Processes                       : None

GPU 00000000:3B:00.0
    Product Name                    : Tesla V100
    Product Brand                   : Tesla
    Clocks Throttle Reasons
        HW Slowdown                 : Active
            HW Power Brake Slowdown : Active
        Sync Boost                  : Not Active
    Ecc Mode
        Current                     : Enabled
    ECC Errors
        Volatile
            Single Bit
                Device Memory       : 7
                Total               : 7
            Double Bit
                L2 Cache            : 1
                Total               : 1
    Retired Pages
        Single Bit ECC              : 3
        Double Bit ECC              : 2
        Pending                     : Yes
    Temperature
        GPU Current Temp            : 60 C
        GPU Max Operating Temp      : 83 C
        Memory Current Temp         : 80 C
        Memory Max Operating Temp   : 85 C
    Processes
        Process ID                  : 4242
            Name                    : train
            Used GPU Memory         : 100 MiB
"""


def load(text):
    return load_capture(io.BytesIO(text.encode()), "saved")


@pytest.fixture
def h100(data):
    """The first dump of a recorded H100."""
    (file,) = data.glob("nvidia-smi-text/*/*h100-80gb*")
    return re.search(r"=+NVSMI LOG.*?\n(?=#)", file.read_text(), re.DOTALL)[0]


def test_every_recorded_dump_reads_whole_and_healthy(data):
    dumps = [dump for file in data.glob("nvidia-smi-text/*/*.txt") for dump in dumps_in(file.read_text())]
    assert len(dumps) == 8
    for dump in dumps:
        (gpu,) = dump.snapshot().gpus
        assert not (dump.is_cut or dump.left_out or gpu.errors)
        assert not any(isinstance(value, Unknown) for value in msgspec.structs.astuple(gpu))


def test_a_recorded_h100_gives_its_readings(h100):
    snapshot = load(h100).snapshot
    (gpu,) = snapshot.gpus
    assert (snapshot.nvidia.driver_version, gpu.pci, gpu.vbios) == ("590.48.01", "0000:00:09.0", "96.00.A5.00.01")
    assert (gpu.uuid[:4], gpu.serial, gpu.mig, gpu.persistence, gpu.pstate) == ("GPU-", "0" * 13, False, True, 0)
    assert (gpu.utilization, gpu.memory_total, gpu.power, gpu.power_limit) == (0, 81559 << 20, 69.85, 700)
    assert (gpu.sm_clock, gpu.sm_clock_max, gpu.memory_clock, gpu.clock_events) == (345, 1980, 2619, 1)
    assert (gpu.temperature, gpu.temperature_margin) == (41, 46)
    assert (gpu.memory_temperature, gpu.memory_temperature_margin) == (48, 47)
    assert (gpu.ecc, gpu.remap, gpu.recovery_action, gpu.pcie_replays) == (Ecc(), Remap(), 0, 9)
    assert gpu.pcie == Link(speed=32, width=16, max_speed=32, max_width=16)
    assert gpu.fabric == Fabric(state=FabricState.COMPLETED, clique=0)


@pytest.mark.parametrize(
    ("label", "value", "reason"),
    [
        ("GPU Recovery Action", "Reset", "gpu-recovery-action"),
        ("Fan Speed", "GPU requires reset", "gpu-recovery-action"),
        ("Fan Speed", "GPU is lost", "gpu-lost"),
        ("DRAM Uncorrectable", "1", "ecc-uncorrectable"),
        ("SRAM Uncorrectable SEC-DED", "1", "ecc-uncorrectable"),
        ("SRAM Threshold Exceeded", "Yes", "sram-threshold"),
        ("Channel Repair Pending", "Yes", "spare-pending"),
        ("Unrepairable Memory", "Yes", "memory-unrepairable"),
        ("Remapping Failure Occurred", "Yes", "remap-failed"),
        ("Pending Page Blacklist", "Yes", "retirement-pending"),
        ("HW Thermal Slowdown", "Active", "hardware-slowdown"),
        ("HW Power Brake Slowdown", "Active", "power-brake"),
        ("State", "In Progress", "fabric-unregistered"),
        ("Route Unhealthy", "True", "fabric-unhealthy"),
    ],
)
def test_a_fault_in_the_text_has_the_reason_that_it_has_in_xml(h100, label, value, reason):
    changed = re.sub(rf"(?m)^( +{label} +: ).*", rf"\g<1>{value}", h100, count=1)
    status = judge_capture(catalog(), load(changed))
    assert [(it.reason, it.pci) for it in status.incidents] == [(reason, "0000:00:09.0")]


def test_hot_memory_is_told_from_the_t_limit_fields(h100):
    hot = re.sub(r"(GPU T.Limit Temp +: )46", r"\g<1>0", h100).replace(": 48 C", ": 95 C")
    (incident,) = judge_capture(catalog(), load(hot)).incidents
    assert "gpu-memory-hot" in incident.reasons


def test_an_older_layout_is_read():
    gpu = load(VOLTA).snapshot.gpus[1]
    assert (gpu.clock_events, gpu.temperature_margin, gpu.memory_temperature_margin) == (0x88, 23, 5)
    assert gpu.ecc == Ecc(volatile_corrected=7, volatile_uncorrected=1)
    assert gpu.retired == Retired(single_bit=3, double_bit=2, pending=True)


@pytest.mark.parametrize("margin", ["    ", "> ", "gpu-1: ", "\t"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n\n", "\x1b[0m\n"])
def test_a_quoted_dump_reads_the_same(margin, end):
    assert load("".join(f"{margin}{line}".rstrip() + end for line in VOLTA.splitlines())) == load(VOLTA)


@pytest.mark.parametrize(
    "name", ["GPU is lost", "a\nGPU 00000000:5E:00.0\n    Remapped Rows\n        Remapping Failure Occurred : Yes"]
)
def test_a_process_name_is_only_text(name):
    assert load(VOLTA.replace("train", name)) == load(VOLTA)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (VOLTA.partition("    Retired")[0], "cut short"),
        (re.sub(r"(?m)^ +", "", VOLTA), "indentation"),
        (VOLTA + VOLTA, "2 dumps"),
        (VOLTA.replace("3B:", "1A:"), "two GPUs have the address"),
    ],
    ids=["cut", "flat", "twice", "same address"],
)
def test_a_dump_that_may_hide_a_fault_is_refused(text, cause):
    with pytest.raises(SmidError, match=cause):
        load(text)
