import io
import json

import pytest

from smid.captures.scan import scan_log
from tests.health.bench import catalog

XID = "[{:12.6f}] NVRM: Xid (PCI:0000:3b:00): {}, pid=1, name=train\n"


def scan(text, checks=None):
    return scan_log("log", io.BytesIO(text.encode()), checks or catalog())


def test_every_labelled_line_is_scanned_as_labelled(data):
    checks = catalog()
    for row in map(json.loads, (data / "kernel-lines.jsonl").read_text().splitlines()):
        result = scan(row["line"], checks)
        assert result.problem is None, row
        if row["expect"] in ("faulty", "tolerated", "noticed"):
            (match,) = result.matches
            assert (match.kind, match.code) == (row["kind"], row["code"]), row
            assert match.pci.startswith(row["pci"]) if row["pci"] else match.pci is None, row
        if row["expect"] != "noticed":
            assert (result.verdict == "faulty") == (row["expect"] == "faulty"), row
        if row["expect"] == "silent":
            assert result.verdict == "healthy", row


def test_repeats_are_folded_and_a_later_driver_load_takes_nothing_back():
    loaded = "[ 9.0] NVRM: loading NVIDIA UNIX x86_64 Kernel Module  580.65.06\n"
    result = scan(XID.format(1, 43) * 500 + XID.format(2, 48) + loaded)
    assert [(it.line, it.code, it.count) for it in result.matches] == [(1, 43, 500), (501, 48, 1)]
    assert result.verdict == "faulty"


def test_a_sites_count_and_window_follow_the_logs_times():
    checks = catalog(reasons={"xid-43": {"severity": "faulty", "count": 3, "window": 600}})
    verdicts = [scan("".join(XID.format(gap * it, 43) for it in range(3)), checks).verdict for gap in (200, 400)]
    assert verdicts == ["faulty", "healthy"]


def test_a_file_that_is_no_log_is_not_called_healthy():
    assert [scan(text).verdict for text in ("", "a shopping list\n")] == ["unknown", "unknown"]


@pytest.mark.slow
def test_a_log_with_endless_different_findings_is_cut_short_and_says_so():
    result = scan("".join(XID.format(1, 1000 + code) for code in range(10_050)))
    assert (result.verdict, len(result.matches)) == ("unknown", 10_000)
    assert "stopped at line 10000" in result.problem


def test_each_device_of_a_fleet_has_one_incident_however_far_apart_its_lines_are():
    devices = [f"{domain:04x}:3b:00" for domain in range(250)]
    result = scan("".join(XID.format(1, code).replace("0000:3b:00", pci) for code in (79, 48) for pci in devices))
    assert [(it.pci, it.reasons) for it in result.incidents] == [(pci, ["xid-79", "xid-48"]) for pci in devices]
    assert len({it.id for it in result.incidents}) == len(devices)
