"""Xids 144-150: errors of fifth-generation NVLink, whose gravity is in the line and not in the code.

nvlink5.csv holds the facts of NVIDIA's decode table, less the non-fatal errors that it ignores. A row matches the
line's first word (intrInfo) by `value/mask`, in the layout of the driver's branch, and its second (errorStatus) by any
of `statuses`, or always if there are none. All are hexadecimal.
"""

import csv
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from smid.model.findings import Action, Severity

CODES = range(144, 151)
NEW_LAYOUT = 575  # the driver branch that moved intrInfo's fields

# Longer than any process name, so none can pass for it.
_REPORT = re.compile(
    r"\b(?P<word>Fatal|Non-?fatal)\s+XC ?\d\s+i ?\d\s+Link\s+(?P<link>-?\d{1,9})"
    r"(?:\s*\((?P<info>0x[0-9a-f]{1,8}),?\s+(?P<status>0x[0-9a-f]{1,8})\b)?",
    re.IGNORECASE,
)
_WORD = re.compile(r"\b(Fatal|Non-?fatal)\b", re.IGNORECASE)


@dataclass(frozen=True)
class _Row:
    code: int
    layouts: tuple[tuple[int, ...], ...]  # value and mask: before R575, and from it on
    statuses: frozenset[int]
    outcome: str


@cache
def _rows() -> list[_Row]:
    return [
        _Row(
            int(row["code"]),
            tuple(tuple(int(half, 16) for half in row[key].split("/")) for key in ("before_r575", "from_r575")),
            frozenset(int(status, 16) for status in row["statuses"].split()),
            row["outcome"],
        )
        for row in csv.DictReader(Path(__file__).with_name("nvlink5.csv").read_text().splitlines())
    ]


def _outcomes(code: int, info: int, status: int, driver: str | None) -> set[str]:
    branch = (driver or "").partition(".")[0]
    # No word of one layout matches a row of the other, so with no version both are tried.
    layouts = [int(int(branch) >= NEW_LAYOUT)] if branch.isdecimal() else [0, 1]
    return {
        row.outcome
        for row in _rows()
        if row.code == code and (not row.statuses or status in row.statuses)
        for value, mask in (row.layouts[layout] for layout in layouts)
        if info & mask == value
    }


def decode(code: int, text: str, driver: str | None) -> tuple[str, Severity, Action]:
    """The detail, severity and action for what the driver wrote after the process's name."""
    outcomes: set[str] = set()
    if reports := list(_REPORT.finditer(text)):
        report = reports[-1]
        fatal = report["word"].lower() == "fatal"
        unit = text[: report.start()].rpartition(",")[2].strip()
        detail = f"{'fatal' if fatal else 'non-fatal'} {unit} error on link {int(report['link'])}"
        if report["info"]:
            outcomes = _outcomes(code, int(report["info"], 16), int(report["status"], 16), driver)
    else:  # a layout that smid does not know: only its word can be trusted, and NVML gives not even that
        words = _WORD.findall(text.rpartition(", ")[2])
        fatal, detail = bool(words) and words[-1].lower() == "fatal", text
    if "reset" in outcomes or (fatal and "ignore" not in outcomes):
        return detail, Severity.FAULTY, Action.RESET_GPU
    # Where the table defers to Xid 154, that line speaks for itself.
    return detail, Severity.INFO, Action.RESTART_APP if "restart-app" in outcomes else Action.NONE
