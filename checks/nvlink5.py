"""Xids 144-150: errors of fifth-generation NVLink, whose gravity is in the line and not in the code.

nvlink5.csv holds the facts of NVIDIA's decode table, less the non-fatal errors that it ignores. A row matches the
line's first word (intrInfo) by `value/mask`, in the layout of the driver's branch, and its second (errorStatus) by any
of `statuses`, or always if there are none. All are hexadecimal.
"""

import csv
import re
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from smid.model.findings import Action, Severity

CODES = range(144, 151)
NEW_LAYOUT = 575  # the driver branch that moved intrInfo's fields

# Longer than any process name, so none can pass for it. The first letter stands apart so that a search can skip to it.
_REPORT = re.compile(
    r"(?P<word>[FfNn](?<!\w.)(?i:(?<=f)atal|(?<=n)on-?fatal))(?i:\s+XC ?\d\s+i ?\d\s+Link\s+(?P<link>-?\d{1,9})"
    r"(?:\s*\((?P<info>0x[0-9a-f]{1,8}),?\s+(?P<status>0x[0-9a-f]{1,8})\b)?)"
)
# All that follows the code, as today's drivers write it. One match then does for a line of a storm.
USUAL = re.compile(
    r" (?:pid=\d+, name=[\w.-]+, )?[A-Z_]+ +(Fatal|Nonfatal) +XC\d i\d Link \d\d"
    r" \((0x[0-9a-f]{8}) (0x[0-9a-f]{8}) [0-9a-fx ]*\)"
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


def detail(text: str) -> str:
    """Of what the driver wrote after the process's name."""
    if not (reports := list(_REPORT.finditer(text))):
        return text
    report = reports[-1]
    unit = text[: report.start()].rpartition(",")[2].strip()
    return f"{'fatal' if _is_fatal(report['word']) else 'non-fatal'} {unit} error on link {int(report['link'])}"


def gravity(code: int, text: str, driver: str | None) -> tuple[Severity, Action]:
    if reports := _REPORT.findall(text):
        word, _, info, status = reports[-1]
        return gravity_of(code, word, info, status, driver)
    # A layout that smid does not know: only its word can be trusted, and NVML gives not even that.
    words = _WORD.findall(text.rpartition(", ")[2])
    return gravity_of(code, words[-1] if words else "", "", "", driver)


@lru_cache(maxsize=1024)  # a storm repeats a few words on each link, and then costs a third less
def gravity_of(code: int, word: str, info: str, status: str, driver: str | None) -> tuple[Severity, Action]:
    outcomes = _outcomes(code, int(info, 16), int(status, 16), driver) if info else set()
    if "reset" in outcomes or (_is_fatal(word) and "ignore" not in outcomes):
        return Severity.FAULTY, Action.RESET_GPU
    # Where the table defers to Xid 154, that line speaks for itself.
    return Severity.INFO, Action.RESTART_APP if "restart-app" in outcomes else Action.NONE


def _is_fatal(word: str) -> bool:
    return word.lower() == "fatal"
