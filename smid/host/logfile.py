"""Kernel messages from a saved log, in whichever form people keep it."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

import stringzilla
from msgspec.structs import replace

from ..model.log import LogRecord
from .logfile_bytes import Damaged, blocks
from .logfile_journal import EXPORT_STARTS, parse_export, parse_json
from .logfile_lines import Line, parse_line

MAX_MESSAGE = 16 << 10  # what is kept of a line; the kernel writes at most 8 KiB
SAMPLE = 1 << 20  # a log shows itself within this many bytes, or on a line with a keyword

_DRIVER = "NVRM"  # always looked for: its lines give the version, and continue each other
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
BUG_REPORT = b"Start of NVIDIA bug report log file"
_VERSION = re.compile(r"(?:NVRM(?:: loading| version:) NVIDIA .*? |Driver Version *: )(\d{3,4}\.\d+(?:\.\d+)?)\b")
# Messages that the driver prints over several lines, which syslog and the journal may give a prefix each.
_LONG_STARTS = ("NVRM: The NVIDIA GPU ", "NVRM: API mismatch")
_LONG_GOES_ON = re.compile(
    r"NVRM: (?:\(PCI ID|installed in|(?:in )?(?:this )?system has|(?:has )?fallen off|responding to"
    r"|(?:this )?kernel module|make sure|components have)"
)
# The rest of an Xid's or SXid's line that mail or a ticket wrapped before it had said what happened.
_WRAPPED = re.compile(rb"\n[ \t>]*+((?:(?:Xid )?\(PCI:[\w:.]++\): )?\d{1,5},(?=\s).*|(?:Fatal|Non-fatal),.*)")
_LONG_SPAN = 8  # lines, since other messages may come between its parts


class SavedLog:
    """The kernel messages whose first line holds one of `keywords`. It can be iterated once."""

    def __init__(self, stream: BinaryIO, keywords: Iterable[str]) -> None:
        self.is_log = False  # whether any line so far was a kernel's or a system log's
        self.driver_version: str | None = None  # as of the record last yielded
        self.problem: str | None = None  # why the input was not read to its end
        self._stream = stream
        self._keywords = tuple(keywords)

    def __iter__(self) -> Iterator[LogRecord]:
        for record in _joined(self._lines()):
            if version := _VERSION.match(record.message):
                self.driver_version = version[1]
            first_line = record.message.partition("\n")[0]
            for keyword in self._keywords:
                if keyword in first_line:
                    yield record
                    break

    def _lines(self) -> Iterator[tuple[int, Line]]:
        """The numbered lines that may matter."""
        source = self._blocks()
        head = bytearray()
        while len(head) < SAMPLE and (block := next(source, None)):
            head += block
        sample = bytes(head)
        if sample.startswith(EXPORT_STARTS):
            lines = (line for block in chain([sample], source) for line in block.split(b"\n")[:-1])
            found = parse_export(lines, MAX_MESSAGE)
        else:
            needles = {word.encode() for word in (*self._keywords, _DRIVER)}
            if bug_report := BUG_REPORT in sample:
                needles.add(b"Driver Version")
            if sample.startswith(b"{"):
                needles.add(b'"MESSAGE":[')
            self.is_log = bug_report or any(_parse(line).recognised for line in _plain(sample).split(b"\n"))
            found = ((number, _parse(line)) for number, line in _search(chain([sample], source), needles))
        for number, line in found:
            self.is_log |= line.recognised
            if self.is_log:
                yield number, line

    def _blocks(self) -> Iterator[bytes]:
        try:
            yield from blocks(self._stream)
        except Damaged as error:
            self.problem = str(error)


def _plain(block: bytes) -> bytes:
    """Without dmesg's colours and a web page's no-break spaces, which both fall in the middle of keywords."""
    if b"\xa0" in block:
        block = block.replace("\N{NO-BREAK SPACE}".encode(), b" ")
    return _COLOUR.sub(b"", block) if b"\x1b" in block else block


def _parse(line: bytes) -> Line:
    if line.startswith((b'{"', b'{ "')):
        return parse_json(line) or Line(None, recognised=False)
    return parse_line(line[:MAX_MESSAGE].rstrip().decode(errors="replace"))


def _search(source: Iterable[bytes], needles: set[bytes]) -> Iterator[tuple[int, bytes]]:
    """The lines that hold a needle, with their numbers. The others never become Python objects."""
    if b"" in needles:
        needles = {b"\n"}
    needles = {needle for needle in needles if not any(other in needle for other in needles - {needle})}
    number = 1
    for block in map(_plain, source):
        starts = set()
        for needle in needles:
            at = stringzilla.find(block, needle)
            while at >= 0:
                starts.add(block.rfind(b"\n", 0, at) + 1)
                at = stringzilla.find(block, needle, block.index(b"\n", at) + 1)
        counted = 0
        for start in sorted(starts):
            number += stringzilla.count(block[counted:start], b"\n")
            counted = start
            line = block[start : (end := block.index(b"\n", start))]
            rest = _WRAPPED.match(block, end)
            yield number, b"%b %b" % (line.rstrip(), rest[1]) if rest else line
        number += stringzilla.count(block[counted:], b"\n")


def _joined(lines: Iterable[tuple[int, Line]]) -> Iterator[LogRecord]:
    """A record for each kernel message, with the parts of the driver's long ones put together."""
    held: list[LogRecord] = []  # a long message, then those that came while it may still go on
    last = 0
    for number, line in lines:
        if line.message is None:
            continue
        if held and number <= last and _LONG_GOES_ON.match(line.message):
            held[0] = replace(held[0], message=f"{held[0].message}\n{line.message}")
            continue
        if line.continues:
            continue
        is_long = line.message.startswith(_LONG_STARTS)
        if held and (is_long or number > last):
            yield from held
            held = []
        record = LogRecord(line.message, number, line.seconds)
        if is_long:
            last = number + _LONG_SPAN
        if is_long or held:
            held.append(record)
        else:
            yield record
    yield from held
