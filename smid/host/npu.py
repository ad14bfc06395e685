"""Huawei Ascend chips, read through the host's `npu-smi`."""

import math
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from msgspec.structs import replace

from ..model.pci import pci_address
from ..model.reading import UNSUPPORTED, Reading, Unknown, Unsupported
from ..model.snapshot import Npu
from ..model.text import printable
from ..support.commands import CommandError
from .root import Root

DETAIL_INTERVAL = 60.0  # each detail costs a run of npu-smi for each chip
DETAIL_LIFETIME = 300.0
_AT_ONCE = 4
_RESERVE = 0.1  # the share of the timeout that is kept for ending commands that overrun

_HEALTH = {word.lower(): word for word in ("OK", "Warning", "Alarm", "Critical")}
_HCCS_HEALTH = {"ok": True, "nok": False}
_NO_VALUE = ("NA", "N/A", "-")
_UNSUPPORTED = re.compile(r"not support|Error parameter of -t", re.IGNORECASE)
_USAGE = re.compile(r"\b(\d{1,9}) */ *(\d{1,9})\b")
_COUNT = re.compile(r"[0-9]{1,18}")


class _Question(NamedTuple):
    kind: str
    pci: str  # card numbers can change, and an answer must stay with its device
    card: int
    chip: int | None

    @property
    def arguments(self) -> list[str]:
        chip = [] if self.chip is None else ["-c", str(self.chip)]
        return ["info", "-t", self.kind, "-i", str(self.card), *chip]


class _Answer(NamedTuple):
    output: str
    at: float


def _questions(npu: Npu) -> tuple[_Question, _Question, _Question]:
    chip = None if npu.name.startswith("Ascend950") else npu.chip  # its npu-smi numbers no chips
    return (
        _Question("ecc", npu.pci, npu.card, chip),
        _Question("hccs", npu.pci, npu.card, chip),
        _Question("board", npu.pci, npu.card, None),  # only the card's page has the serial
    )


class NpuReader:
    """Keeps the details between reads, so keep one reader, and use it from one thread at a time."""

    def __init__(self, root: Root, clock: Callable[[], float] = time.monotonic) -> None:
        self._root = root
        self._clock = clock
        self._answers: dict[_Question, _Answer] = {}
        self._asked: dict[_Question, float] = {}

    def read(self, timeout: float) -> Reading[tuple[Npu, ...]]:
        if self._root.find("npu-smi") is None:
            return UNSUPPORTED
        deadline = self._clock() + timeout * (1 - _RESERVE)
        try:
            finished = self._root.run(["npu-smi", "info"], timeout * (1 - _RESERVE))
        except CommandError as error:
            return Unknown(str(error))
        npus = parse_info(finished.output)
        if not isinstance(npus, tuple):
            return npus
        if finished.status < 0:  # killed, so the chips that it did not reach would read as missing
            return not_understood("info", f"it ended on signal {-finished.status}")
        self._refresh([question for npu in npus for question in _questions(npu)], deadline)
        return tuple(self._with_details(npu) for npu in npus)

    def _refresh(self, questions: list[_Question], deadline: float) -> None:
        now = self._clock()
        # Forgetting a chip that left makes sure that it is asked afresh when it returns from a reset.
        self._asked = {question: self._asked.get(question, -math.inf) for question in questions}
        self._answers = {
            question: answer
            for question, answer in self._answers.items()
            if question in self._asked and now - answer.at < DETAIL_LIFETIME
        }
        due = [
            question
            for question, asked in self._asked.items()
            if now - asked >= DETAIL_INTERVAL or question not in self._answers
        ]
        # Longest unasked first, so one that hangs cannot starve the rest. Serials judge nothing, so they can wait.
        due.sort(key=lambda question: (self._asked[question], question.kind == "board"))
        with ThreadPoolExecutor(_AT_ONCE, "npu-smi") as pool:
            list(pool.map(lambda question: self._ask(question, deadline), due))

    def _ask(self, question: _Question, deadline: float) -> None:
        now = self._clock()
        if now >= deadline:
            return
        self._asked[question] = now
        try:
            finished = self._root.run(["npu-smi", *question.arguments], deadline - now)
        except CommandError:
            return  # the last answer stands until it is too old
        self._answers[question] = _Answer(finished.output, now)

    def _with_details(self, npu: Npu) -> Npu:
        ecc, hccs, board = (self._answers.get(question) for question in _questions(npu))
        late = Unknown("`npu-smi info -t` did not answer in time")
        errors, pages = parse_ecc(ecc.output) if ecc else (late, late)
        hccs_ok, lanes = parse_hccs(hccs.output) if hccs else (late, late)
        serial = parse_serial(board.output) if board else None
        return replace(
            npu, serial=serial, uncorrected_errors=errors, isolated_pages=pages, hccs_ok=hccs_ok, hccs_lanes=lanes
        )


def not_understood(command: str, output: str) -> Unknown:
    line = next((line.strip() for line in output.splitlines() if line.strip(" \t+-=")), "nothing")
    return Unknown(f"`npu-smi {command}` gave no usable answer: {printable(line, 160)}")


def parse_info(output: str) -> Reading[tuple[Npu, ...]]:
    """The table of `npu-smi info`: two rows of headings, two for each chip, and then the processes."""
    table = re.split(r"(?i)\|[^|\n]*\| *Process id", output, maxsplit=1)[0]
    lines = [line.strip() for line in table.splitlines() if line.lstrip().startswith("|")]
    rows = [_cells(line) for line in lines if "npu-smi" not in line]
    headings = [row[1] for row in rows[:2] if len(row) == 3]
    if headings != ["Health", "Bus-Id"] or "Temp(C)" not in rows[0][2].split()[1:2] or len(rows) % 2:
        return not_understood("info", output)
    npus: list[Npu] = []
    for place, (upper, lower) in enumerate(zip(rows[2::2], rows[3::2], strict=True)):
        if len(upper) == len(lower) == 3 and lower[1] in _NO_VALUE and upper[1] != "OK":
            continue  # a chip so dead that it has no address: the check finds it missing
        npu = _chip(upper, lower, place)
        if npu is None:
            return not_understood("info", " ".join(upper + lower))
        npus.append(npu)
    return tuple(npus) or Unknown("`npu-smi info` lists no chip")


def _cells(line: str) -> list[str]:
    cells = [cell.strip() for cell in line[1:].removesuffix("|").split("|")]
    if len(cells) == 4:  # an Ascend 950's name has a column of its own, and its one chip no number
        return [f"{cells[0]} {cells[1]}".strip() or "0", *cells[2:]]
    return cells


def _chip(upper: list[str], lower: list[str], place: int) -> Npu | None:
    if len(upper) != 3 or len(lower) != 3:
        return None
    card = re.fullmatch(r"(\d{1,9}) +(.+)", upper[0])
    chip = re.fullmatch(r"(\d{1,9})(?: +(\d{1,9}))?", lower[0])
    pci, vitals, load = pci_address(lower[1]), upper[2].split(), lower[2].split()
    if not (card and chip and pci and len(vitals) >= 2 and load):
        return None
    # HBM comes last. A 910B shows its absent DDR as 0 / 0.
    memory = [(int(used) << 20, int(total) << 20) for used, total in _USAGE.findall(lower[2]) if int(total)]
    return Npu(
        pci=pci,
        card=int(card[1]),
        chip=int(chip[1]),
        index=int(chip[2]) if chip[2] else int(card[1]) if chip[1] == "0" else place,
        name=printable(card[2]),
        health=_HEALTH.get(upper[1].lower(), Unknown(f"npu-smi gives its health as {printable(upper[1], 40)}")),
        power=_number(vitals[0], "power"),
        temperature=_whole(vitals[1], "temperature"),
        utilization=_whole(load[0], "load"),
        memory_used=memory[-1][0] if memory else UNSUPPORTED,
        memory_total=memory[-1][1] if memory else UNSUPPORTED,
    )


def _number(text: str, what: str) -> Reading[float]:
    if re.fullmatch(r"-?\d{1,4}(\.\d+)?", text):
        return float(text)
    return UNSUPPORTED if text in _NO_VALUE else Unknown(f"npu-smi gives its {what} as {printable(text, 40)}")


def _whole(text: str, what: str) -> Reading[int]:
    number = _number(text, what)
    return round(number) if isinstance(number, float) else number


def _fields(output: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in output.splitlines())
    return {" ".join(name.lower().split()): value.strip() for name, colon, value in pairs if colon}


def _lacking(kind: str, output: str) -> Unsupported | Unknown:
    return UNSUPPORTED if _UNSUPPORTED.search(output) else not_understood(f"info -t {kind}", output)


def parse_ecc(output: str) -> tuple[Reading[int], Reading[int]]:
    """One chip's double-bit errors since its last reset, and the pages given up for such errors."""
    fields = _fields(output)

    def total(name: str) -> Reading[int]:
        texts = [fields[key] for key in (f"hbm {name}", f"ddr {name}", name) if key in fields]
        counts = [text for text in texts if text not in _NO_VALUE]
        if not all(_COUNT.fullmatch(text) for text in counts):
            return not_understood("info -t ecc", f"{name}: {' '.join(counts)}")
        if counts:
            return sum(map(int, counts))
        return UNSUPPORTED if any("double bit" in key for key in fields) else _lacking("ecc", output)

    return total("double bit error count"), total("double bit isolated pages count")


def parse_hccs(output: str) -> tuple[Reading[bool], Reading[int]]:
    """Whether one chip's HCCS links are healthy, and how many lanes they use in all."""
    fields = _fields(output)
    status = fields.get("hccs health status")
    if status is None:
        # A 310P has the traffic counters alone.
        lacking = UNSUPPORTED if "hccs tx packets" in fields else _lacking("hccs", output)
        return lacking, lacking
    lanes: Reading[int] = UNSUPPORTED
    if re.fullmatch(r"\[[01\s]+\]", in_use := fields.get("hccs link lane list", "")):
        lanes = in_use.count("1")
    elif re.fullmatch(r"\[\s*(\d{1,2}\b\s*)+\]", widths := fields.get("hccs lane mode", "")):
        lanes = sum(map(int, widths.strip("[]").split()))
    if status in _NO_VALUE:
        return UNSUPPORTED, lanes
    return _HCCS_HEALTH.get(status.lower(), not_understood("info -t hccs", f"health {status}")), lanes


def parse_serial(output: str) -> str | None:
    """A card's serial number, from `info -t board`."""
    serial = _fields(output).get("serial number", "")
    return printable(serial) if serial and serial not in _NO_VALUE else None
