import json
import os
import shutil
import subprocess

import pytest

from smid.host.npu import DETAIL_INTERVAL, NpuReader, parse_ecc, parse_hccs, parse_info, parse_serial
from smid.host.root import Root
from smid.model.reading import UNSUPPORTED, Unknown
from smid.model.snapshot import Npu
from smid.support.commands import Finished

INFO_910B = """\
+-----------------------------------------------------------------------------------+
| npu-smi 24.1.0          Version: 24.1.0                                           |
+--------------+---------------+----------------------------------------------------+
| NPU   Name   | Health        | Power(W)    Temp(C)           Hugepages-Usage(page)|
| Chip         | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |
+==============+===============+====================================================+
| 4     910B3  | OK            | 93.5        41                0    / 0             |
| 0            | 0000:C1:00.0  | 12          0    / 0          60123/ 65536         |
+==============+===============+====================================================+
| 5     910B3  | Alarm         | 88.0        39                0    / 0             |
| 0            | 0000:C2:00.0  | 0           0    / 0          3300 / 65536         |
+==============+===============+====================================================+
| NPU     Chip | Process id    | Process name             | Process memory(MB)      |
| 4       0    | 4242          | python                   | 56000                   |
| No running processes found in NPU 5                                               |
"""
INFO_310P = """\
| NPU     Name    | Health        | Power(W)     Temp(C)           Hugepages-Usage(page) |
| Chip    Device  | Bus-Id        | AICore(%)    Memory-Usage(MB)                        |
| 1792    310P3   | OK            | NA           58                700   / 700           |
| 0       2       | 0000:07:00.0  | 0            1500 / 44280                            |
| 1792    310P3   | UNKNOWN       | NA           NA                0     / 0             |
| 1       3       | 0000:07:00.0  | 0            1400 / 43693                            |
"""
INFO_950 = """\
| NPU ID | Name         | Health        | Power(W)    Temp(C)           Hugepages-Usage(page) |
|        |              | Bus-Id        | NPU Util(%) Memory-Usage(MB)  HBM-Usage(MB)         |
| 3      | Ascend950PR  | Warning       | 190.2       55                0     / 0             |
|        |              | 0000:61:00.0  | 7           0    / 0          5000  / 114688        |
| NPU ID                | Process id    | Process name             | Process memory(MB)       |
"""
ECC = """\
\tHBM Single Bit Error Count               : 50
\tHBM Double Bit Error Count               : 1
\tHBM Double Bit Aggregate Total Err Cnt   : 9
\tHBM Double Bit Isolated Pages Count      : 3
\tHBM Double Bit Next-Isolated Pages Count : 1
"""
HCCS = """\
\thccs health status  : NOK
\thccs lane mode      : [4     2     4    ]
\thccs link lane list : [1111  1100  1111 ]
"""
BOARD = "\tNPU ID : 4\n\tSerial Number : 1023A0000042\n"


def test_a_910b_is_read_with_its_hbm():
    first, second = parse_info(INFO_910B)
    vitals = {"temperature": 41, "power": 93.5, "utilization": 12, "memory_used": 60123 << 20, "memory_total": 64 << 30}
    assert first == Npu(pci="0000:c1:00.0", card=4, chip=0, index=4, name="910B3", health="OK", **vitals)
    assert second.health == "Alarm"


def test_the_chips_of_a_310p_share_an_address():
    first, second = parse_info(INFO_310P)
    assert [(npu.id, npu.index) for npu in (first, second)] == [("0000:07:00.0/0", 2), ("0000:07:00.0/1", 3)]
    assert (first.power, first.memory_total) == (UNSUPPORTED, 44280 << 20)
    assert isinstance(second.health, Unknown)


class Ascend950(Root):
    def find(self, program):
        return program

    def run(self, argv, timeout):
        if "-c" in argv:
            return Finished(1, "Error parameter of -c")
        return Finished(0, ECC if "-t" in argv else INFO_950)


def test_a_950_has_a_table_of_its_own_and_no_chip_numbers(tmp_path):
    (npu,) = NpuReader(Ascend950(tmp_path)).read(30)
    assert (npu.id, npu.card, npu.health, npu.temperature) == ("0000:61:00.0/0", 3, "Warning", 55)
    assert (npu.memory_total, npu.uncorrected_errors) == (114688 << 20, 1)


@pytest.mark.parametrize("health", ["OK", "Warning"])
def test_950s_that_have_no_pci_address_are_unknown_and_not_missing(health):
    assert isinstance(parse_info(INFO_950.replace("0000:61:00.0", "NA").replace("Warning", health)), Unknown)


def test_the_older_layouts_are_read(data):
    files = [file for file in data.glob("npu-smi/gpustack-history/*.txt") if "mapping" not in file.name]
    assert files
    for file in files:
        mapping = file.with_stem(f"{file.stem}_mapping").read_text().splitlines()
        chips = [line.split()[:2] for line in mapping if line[:1].isdigit() and "Mcu" not in line]
        npus = parse_info(file.read_text())
        assert [[str(npu.card), str(npu.chip)] for npu in npus] == chips
        assert all(npu.health in ("OK", "Warning") and 30 < npu.temperature < 80 for npu in npus)


@pytest.mark.parametrize(
    "output",
    [
        "",
        "dcmi module initialize failed. ret is -8005",
        "\n".join(INFO_910B.splitlines()[:6]),
        "\n".join(INFO_910B.splitlines()[:10]),
        INFO_910B.replace("0000:C2:00.0", "somewhere"),
        INFO_910B.replace("Power(W)    Temp(C)", "Temp(C)    Power(W)"),
    ],
    ids=["empty", "error", "no chips", "cut", "no address", "other columns"],
)
def test_a_table_that_is_not_understood_is_unknown(output):
    assert isinstance(parse_info(output), Unknown)


def test_details_are_read():
    assert parse_ecc(ECC) == parse_ecc(ECC.replace("HBM", "DDR")) == (1, 3)
    assert parse_hccs(HCCS) == parse_hccs(HCCS.replace("link lane list", "other")) == (False, 10)
    assert (parse_serial(BOARD), parse_serial("Serial Number : NA")) == ("1023A0000042", None)


@pytest.mark.parametrize("parse", [parse_ecc, parse_hccs])
def test_a_detail_that_the_chip_lacks_differs_from_one_that_failed(parse):
    assert parse("This device does not support querying it.") == (UNSUPPORTED, UNSUPPORTED)
    assert all(isinstance(reading, Unknown) for reading in parse("Invalid card id.\nError parameter of -i"))


def test_a_host_without_npu_smi_is_unsupported(tmp_path):
    assert NpuReader(Root(tmp_path)).read(5) == UNSUPPORTED


@pytest.fixture
def tree(tmp_path):
    """A root whose npu-smi notes each question in /asked, and hangs on HCCS while /hang exists."""
    if os.geteuid() or not shutil.which("cc"):
        pytest.skip("needs root, for chroot, and a C compiler")
    source = f"""
        #include <stdio.h>
        #include <unistd.h>
        int main(int count, char **words) {{
            char kind = count > 3 ? words[3][0] : 'i';
            fputc(kind, fopen("/asked", "a"));
            if (kind == 'h' && access("/hang", F_OK) == 0) sleep(60);
            fputs(kind == 'e' ? {json.dumps(ECC)} : kind == 'h' ? {json.dumps(HCCS)}
                : kind == 'b' ? {json.dumps(BOARD)} : {json.dumps(INFO_910B)}, stdout);
        }}"""
    program = tmp_path / "usr/local/sbin/npu-smi"
    program.parent.mkdir(parents=True)
    subprocess.run(["cc", "-static", "-xc", "-", "-o", program], input=source, text=True, check=True)
    return tmp_path


def test_details_are_asked_at_a_slower_pace_than_the_table(tree):
    now = 0
    reader = NpuReader(Root(tree), lambda: now)
    npus = reader.read(30)
    first = npus[0]
    assert (first.serial, first.uncorrected_errors, first.hccs_ok, first.hccs_lanes) == ("1023A0000042", 1, False, 10)
    assert reader.read(30) == npus
    assert sorted((tree / "asked").read_text()) == sorted("iieehhbb")
    now += DETAIL_INTERVAL
    reader.read(30)
    assert (tree / "asked").read_text().count("e") == 4


@pytest.mark.slow
def test_a_detail_that_hangs_is_unknown_and_spoils_nothing_else(tree):
    (tree / "hang").touch()
    npu = NpuReader(Root(tree)).read(4)[0]
    assert isinstance(npu.hccs_ok, Unknown)
    assert (npu.health, npu.uncorrected_errors) == ("OK", 1)
