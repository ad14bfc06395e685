"""Huawei Ascend chips, read through the host's `npu-smi`."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from msgspec.structs import replace

from ...model.reading import UNSUPPORTED, Reading, Unknown
from ...model.snapshot import Npu
from ...support.commands import CommandError
from ..root import Root
from .text import not_understood, parse_ecc, parse_hccs, parse_info, parse_serial

DETAIL_INTERVAL = 60.0  # each detail costs a run of npu-smi for each chip
DETAIL_LIFETIME = 300.0
_AT_ONCE = 4
_RESERVE = 0.1  # the share of the timeout that is kept for ending commands that overrun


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
