"""Seeded mutations of good input, through each parser and on to the screen."""

import gzip
import io
import json
import random
import re

import pytest
from msgspec.structs import replace

from smid.captures.scan import scan_log
from smid.captures.snapshots import dump_capture, load_capture
from smid.cli.common import console
from smid.cli.views.render import print_incident, print_status
from smid.daemon.once import judge_capture
from smid.demo.host import GPUS, SimulatedHost
from smid.extensions.loading import load_catalog
from smid.host.kernel_log import KernelLog
from smid.host.npu import parse_ecc, parse_hccs, parse_info, parse_serial
from smid.model.capture import Capture
from smid.model.errors import SmidError
from smid.model.gpu import Fabric, FabricState
from smid.model.log import LogRecord
from smid.model.settings import Settings
from smid.model.snapshot import Disk, DiskSpace, Kubelet, MemoryErrors, NodeReport, Sensor, Snapshot
from tests.captures.test_smi_xml import document, xml
from tests.host.test_npu import ECC, HCCS, INFO_310P, INFO_910B

SEEDS = range(2)
ESCAPE = "\x1b[2J"
NUMBERS = ("", "0", "-1", "255", "4294967296", "9" * 19, "9" * 400, "9" * 5000, "1e999", "nan", "²", "٣", "1.2.3")
PIECES = (*NUMBERS, *'\0\r\n\t |,;:()[]{}<>"\\%\x85\u202e\ufffd', ESCAPE, "[/bold]", "N/A", "\\xff", "\\x0a", "&#27;")
VALUES = {
    bool: (True, False),
    int: (0, -1, 2**63, 10**38, 10**400),
    float: (0, -1.5, 1e99, 1e308, 5e-324),
    str: ("", ESCAPE, "[/bold]", "a\nb", "²", GPUS[1]),
    list: ([],),
    dict: ({"type": "Unsupported"}, {"type": "Unknown", "cause": ESCAPE}),
}

MESSAGES = (
    "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  570.86.15  Thu Jan 23 23:23:10 UTC 2025",
    "NVRM: Xid (PCI:0000:18:00): 48, pid=4242, name=python, An uncorrectable double bit error",
    "NVRM: Xid (PCI:0000:18:00): 74, pid=1, NVLink: fatal error on link 2(0x1, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)",
    "NVRM: Xid (PCI:0000:2a:00): 149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 00 "
    "(0x025001c6 0x00000000 0x00000000 0x00000000 0x00000000 0x00000000)",
    "NVRM: Xid (PCI:0000:2a:00): 154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)",
    "NVRM: GPU 0000:3a:00.0: RmInitAdapter failed! (0x62:0x40:1860)",
    "NVRM: GPU 0000:3a:00.0: GPU has fallen off the bus.",
    "NVRM: API mismatch: the client has the version 550.54.15, but",
    "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 30 LTSSM Fault Up",
    "mlx5_core 0000:19:00.0: poll_health:812:(pid 0): Fatal error 3 detected",
    "pcieport 0000:00:01.0: AER: Uncorrected (Fatal) error received: 0000:18:00.0",
    "EDAC MC0: 1 UE memory read error on DIMM_A1 (channel:0 slot:0)",
    "Memory failure: 0x1234: recovery action for dirty LRU page: Recovered",
)
FORMS = {
    "kmsg": lambda message: f"4,77,1500000,-;{message}\n",
    "dmesg": lambda message: f"[   12.500000] {message}\n",
    "syslog": lambda message: f"Jan  5 10:00:00 n1 kernel: [12.5] {message}\n",
    "json": lambda message: json.dumps({"_TRANSPORT": "kernel", "MESSAGE": message}) + "\n",
    "export": lambda message: f"__CURSOR=s=1\n_TRANSPORT=kernel\nMESSAGE={message}\n\n",
}
GPU_XML = xml(
    product_name="NVIDIA H100",
    uuid="GPU-1",
    performance_state="P0",
    gpu_recovery_action="None",
    pci={"pci_gpu_link_info": {"pcie_gen": {"current_link_gen": 5}, "link_widths": {"current_link_width": "16x"}}},
    fb_memory_usage={"total": "81559 MiB", "used": "7 MiB"},
    utilization={"gpu_util": "99 %"},
    clocks={"sm_clock": "1980 MHz"},
    gpu_power_readings={"power_draw": "612.50 W", "current_power_limit": "700.00 W"},
    temperature={"gpu_temp": "58 C", "gpu_temp_tlimit": "29 C"},
    ecc_errors={"volatile": {"dram_uncorrectable": 1}},
    remapped_rows={"remapped_row_unc": 2, "remapped_row_pending": "Yes"},
    fabric={"state": "Completed", "status": "Success", "cliqueId": 7},
)


@pytest.fixture(scope="module")
def catalog():
    return load_catalog(Settings())


@pytest.fixture(params=SEEDS)
def rng(request):
    return random.Random(request.param)


def mutate(rng, text):
    for _ in range(rng.randint(1, 3)):
        at, kind = rng.randint(0, len(text)), rng.random()
        if kind < 0.5 and (numbers := list(re.finditer(r"\d+", text))):
            start, end = rng.choice(numbers).span()
            text = text[:start] + rng.choice(NUMBERS) + text[end:]
        elif kind < 0.85:
            text = text[:at] + rng.choice(PIECES) + text[at + rng.randint(0, 2) :]
        else:
            text = text[:at] + text[rng.randint(0, len(text)) :]
    return text


def places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if key != "type" and value is not None:
            yield tree, key
        if isinstance(value, dict | list):
            yield from places(value)


def assert_prints_safely(show, what):
    out = console()
    with out.capture() as screen:
        show(out, what)
    assert ESCAPE not in screen.get()


def assert_judged(catalog, capture):
    status = judge_capture(catalog, capture)
    assert [check.detail for check in status.checks if "the check failed" in check.detail] == []
    assert_prints_safely(print_status, status)


def judged_or_refused(catalog, text):
    try:
        capture = load_capture(io.BytesIO(text.encode()), "saved")
    except SmidError as error:
        return str(error)
    assert_judged(catalog, capture)
    return None


def assert_each_is_judged_or_refused_in_a_line(catalog, texts):
    refusals = [judged_or_refused(catalog, text) for text in texts]
    assert None in refusals
    assert all(refusal.isprintable() for refusal in refusals if refusal)


def saved_host():
    snapshot = SimulatedHost().snapshot()
    fabric = Fabric(state=FabricState.COMPLETED, clique=1)
    gpus = tuple(replace(gpu, nvlinks=gpu.nvlinks[:1], fabric=fabric, pcie_replays=1) for gpu in snapshot.gpus[:3])
    snapshot = replace(
        snapshot,
        nvidia=replace(snapshot.nvidia, gpus=gpus),
        pci=snapshot.pci[:3] + snapshot.pci[-1:],
        nics=snapshot.nics[-1:],
        kubelet=Kubelet(healthz="ok", api_path="ok"),
        node=NodeReport(lease_age=2.5, advertised_gpus=3),
        memory=(MemoryErrors(id="mc0", corrected=1),),
        disks=(Disk(id="/", space=DiskSpace(total=100, free=50, inodes=9, free_inodes=5)),),
        sensors=(Sensor(id="fan1", kind="fan", ok=True),),
        npus=parse_info(INFO_910B),
    )
    return dump_capture(Capture(snapshot=snapshot, log=[LogRecord(MESSAGES[1], 7, 1.5)])).decode()


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_a_damaged_log_is_scanned_and_printed(catalog, rng, form, caplog):
    line, found = FORMS[form], 0
    for _ in range(10):
        lines = (mutate(rng, line(it)) if rng.random() < 0.3 else line(mutate(rng, it)) for it in MESSAGES * 3)
        data = (line(MESSAGES[0]) + "".join(lines)).encode(rng.choice(("utf-8", "utf-8", "utf-16")))
        if rng.random() < 0.2:
            data = gzip.compress(data, mtime=0)[: -rng.randint(1, 40)]
        scan = scan_log("saved", io.BytesIO(data), catalog)
        found += len(scan.matches)
        assert all(match.summary.isprintable() for match in scan.matches)
        for incident in scan.incidents[:2]:
            assert_prints_safely(print_incident, incident)
    assert found
    assert not caplog.records


def test_damaged_kernel_records_are_judged_and_hide_no_later_one(catalog, rng, tmp_path, caplog):
    (tmp_path / "dev").mkdir()
    for _ in range(5):
        lines = [mutate(rng, FORMS["kmsg"](message)) for message in MESSAGES * 10]
        (tmp_path / "dev/kmsg").write_text("\n".join([*lines, FORMS["kmsg"](MESSAGES[1])]))
        log = list(KernelLog(tmp_path, catalog.keywords, None).read_available())
        assert log[-1].message == MESSAGES[1]
        assert_judged(catalog, Capture(snapshot=Snapshot(), log=log))
    assert not caplog.records


def test_damaged_xml_is_judged_or_refused(catalog, rng):
    texts = (document(mutate(rng, GPU_XML), GPU_XML) for _ in range(60))
    assert_each_is_judged_or_refused_in_a_line(catalog, texts)


def test_a_damaged_snapshot_is_judged_or_refused(catalog, rng):
    saved = saved_host()
    assert_each_is_judged_or_refused_in_a_line(catalog, (mutate(rng, saved) for _ in range(60)))


@pytest.mark.slow
def test_a_snapshot_of_absurd_values_is_judged_or_refused(catalog, rng):
    def absurd(saved):
        tree = json.loads(saved)
        for parent, key in rng.sample(list(places(tree)), 3):
            parent[key] = rng.choice(VALUES[type(parent[key])])
        return json.dumps(tree)

    assert_each_is_judged_or_refused_in_a_line(catalog, map(absurd, [saved_host()] * 80))


def test_damaged_npu_smi_text_is_judged(catalog, rng):
    judged = 0
    for turn in range(300):
        npus = parse_info(mutate(rng, rng.choice((INFO_910B, INFO_310P))))
        (errors, pages), (ok, lanes) = parse_ecc(mutate(rng, ECC)), parse_hccs(mutate(rng, HCCS))
        assert (parse_serial(mutate(rng, "Serial Number : 1234")) or "").isprintable()
        if isinstance(npus, tuple) and turn % 8 == 0:
            details = {"uncorrected_errors": errors, "isolated_pages": pages, "hccs_ok": ok, "hccs_lanes": lanes}
            assert_judged(catalog, Capture(snapshot=Snapshot(npus=tuple(replace(npu, **details) for npu in npus))))
            judged += 1
    assert judged
