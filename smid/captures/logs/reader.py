"""Kernel messages from a saved log, in whichever form people keep it."""

import re
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from itertools import chain, islice, takewhile
from typing import BinaryIO

from msgspec.structs import replace

from ...model.log import LogRecord
from ...support.streams import Damaged, blocks
from ..smi import text as smi_text
from ..smi.text import Dump
from .cuts import is_cut, may_go_on, mended
from .journal import EXPORT_STARTS, parse_export, parse_json
from .lines import CONTINUATION, Line, ends_a_file_name, parse_line, starts_as_a_driver
from .search import Search

MAX_MESSAGE = 16 << 10  # what is kept of a line; the kernel writes at most 8 KiB
SAMPLE = 1 << 20  # a log shows itself within this many bytes, or on a line with a keyword
BUG_REPORT = b"Start of NVIDIA bug report log file"

_DRIVER = "NVRM"  # always looked for: its lines give the version, and continue each other
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
_VERSION = re.compile(r"(?:NVRM(?:: loading| version:) NVIDIA .*? |Driver Version *: )(\d{3,4}\.\d+(?:\.\d+)?)\b")
# Messages that the driver prints over several lines, which syslog and the journal may give a prefix each.
_LONG_STARTS = ("NVRM: The NVIDIA GPU ", "NVRM: API mismatch")
_LONG_GOES_ON = re.compile(
    r"NVRM: (?:\(PCI ID|installed in|(?:in )?(?:this )?system has|(?:has )?fallen off|responding to"
    r"|(?:this )?kernel module|make sure|components have)"
)
_LONG_SPAN = 8  # lines, since other messages may come between its parts
_MOST_PARTS = 6  # of a wrapped line
_LONGEST_NAME = 255  # of a file, which is how far a user's newlines can carry a message
_NAME_FIELD = len("name=") + 15  # of a process, in an Xid
_ONE_LINE = ("audit: ", "oom-kill:")  # the kernel lets no newline into these
_SMI = re.compile("|".join(smi_text.KEYWORDS))


class Doubt(Enum):
    """Why a line may not be a kernel message of its own."""

    NO_LOG = auto()  # nothing before it showed the file to be a log
    INDENTED = auto()


class Message(LogRecord, frozen=True):
    """A record, with what its place in the file says of it."""

    doubt: Doubt | None = None
    before: str = ""  # the earlier lines of what may be the same message
    after: str = ""  # the next line, if it has no prefix and so may be the rest of this one
    cut: bool = False  # an Xid that ends before it has said what happened


class SavedLog:
    """The kernel messages whose first line holds one of `keywords`. It can be iterated once.

    `on_dump` is given each output of `nvidia-smi -q` that stands between them, with the number of its first line.
    """

    def __init__(
        self, stream: BinaryIO, keywords: Iterable[str], on_dump: Callable[[int, Dump], None] = lambda *_: None
    ) -> None:
        self.is_log = False  # whether any line so far was a kernel's or a system log's
        self.driver_version: str | None = None  # as of the record last yielded
        self.problem: str | None = None  # why the input was not read to its end
        self._stream = stream
        self._keywords = tuple(keywords)
        self._on_dump = on_dump
        self._last = 0, "", ""  # the line, stamp and end of the last message that was surely the driver's

    def __iter__(self) -> Iterator[Message]:
        for record in _joined(self._messages()):
            if not record.doubt and (version := _VERSION.match(record.message)):
                self.driver_version = version[1]
            first_line = record.message.partition("\n")[0]
            for keyword in self._keywords:
                if keyword in first_line:
                    yield record
                    break

    def _messages(self) -> Iterator[Message]:
        """The lines that may matter."""
        source = self._blocks()
        head = bytearray()
        while len(head) < SAMPLE and (block := next(source, None)):
            head += block
        sample = bytes(head)
        if sample.startswith(EXPORT_STARTS):
            lines = (line for block in chain([sample], source) for line in block.split(b"\n")[:-1])
            for number, entry in parse_export(lines, MAX_MESSAGE):
                self.is_log = True
                if entry.message is not None:
                    yield Message(entry.message, number, entry.seconds, cut=is_cut(entry.message))
            return
        needles = {word.encode() for word in (*self._keywords, *smi_text.KEYWORDS, _DRIVER)}
        if bug_report := BUG_REPORT in sample:
            needles.add(b"Driver Version")
        if sample.startswith(b"{"):
            needles.add(b'"MESSAGE":[')
        self.is_log = bug_report or any(_parse(line).recognised for line in plain(sample).split(b"\n"))
        search = Search(map(plain, chain([sample], source)), needles)
        for raw in search:
            line = _parse(raw)
            self.is_log |= line.recognised
            if line.message is None or (not line.recognised and self._read_dump(raw, search)):
                continue
            if message := self._message(line.message, line, search):
                yield message

    def _message(self, text: str, line: Line, search: Search) -> Message | None:
        number, doubt, before = search.number, None if self.is_log else Doubt.NO_LOG, ""
        if line.continues:
            opening = _opening(search)
            if opening is None:
                return None
            doubt, before = Doubt.INDENTED, opening
        elif line.stamp:
            before = self._before(text, line.stamp, search)
        if unfinished := may_go_on(text):
            text = _unwrapped(text, search)
        after = _bare_line(search) if "Xid" not in text and starts_as_a_driver(text) else ""
        cut = unfinished and is_cut(text)
        return Message(text, number, line.seconds, doubt=doubt, before=before, after=after, cut=cut)

    def _before(self, text: str, stamp: str, search: Search) -> str:
        """The earlier lines of the same message. Of the driver's, only the end, so a storm needs no looking back."""
        if follows_driver := self._last[:2] == (search.number - 1, stamp):
            before = self._last[2] if "name=" in self._last[2] else ""
        else:
            before = _with_stamp(stamp, search)
        if text.startswith(_DRIVER) and (follows_driver or not before):
            self._last = search.number, stamp, text[-_NAME_FIELD:]
        return before

    def _read_dump(self, first: bytes, search: Search) -> bool:
        """Read on to the end of nvidia-smi's output, if this line starts it."""
        number, text = search.number, _decoded(first)
        if not (_SMI.search(text) and (dump := Dump.starting(text))):
            return False
        dump.take(text)
        while (line := search.peek()) is not None and dump.take(_decoded(line)):
            search.take()
        self.driver_version = dump.driver_version or self.driver_version
        if not dump.is_of_units:
            self._on_dump(number, dump)
        return True

    def _blocks(self) -> Iterator[bytes]:
        try:
            yield from blocks(self._stream)
        except Damaged as error:
            self.problem = str(error)


def plain(block: bytes) -> bytes:
    """Strip dmesg's colours and a web page's no-break spaces, which both fall in the middle of keywords."""
    if b"\xa0" in block:
        block = block.replace("\N{NO-BREAK SPACE}".encode(), b" ")
    return _COLOUR.sub(b"", block) if b"\x1b" in block else block


def _decoded(line: bytes) -> str:
    return line[:MAX_MESSAGE].rstrip().decode(errors="replace")


def _parse(line: bytes) -> Line:
    if line.startswith((b'{"', b'{ "')):
        return parse_json(line) or Line(_decoded(line), recognised=False)
    return parse_line(_decoded(line))


def _opening(search: Search) -> str | None:
    """The message that an indented line goes on from, or None if it is another program's."""
    for raw in islice(search.before(), _LONGEST_NAME):
        if not raw.startswith(CONTINUATION.encode()) and not (line := _parse(raw)).continues:
            return line.message
    return ""


def _with_stamp(stamp: str, search: Search) -> str:
    """The lines just before with the same microsecond. Syslog gives each line of one message a prefix of its own."""
    lines = _stamped(stamp, search.before())
    # A crash's line that looks complete is so, unless a later line ends the same way.
    if any(map(ends_a_file_name, lines)):
        later = _stamped(stamp, search.after(_LONGEST_NAME))
        if not any(map(ends_a_file_name, later)):
            lines = list(takewhile(lambda text: not ends_a_file_name(text), lines))
    return "\n".join(text for text in reversed(lines) if not text.startswith(_ONE_LINE))


def _stamped(stamp: str, lines: Iterable[bytes]) -> list[str]:
    """The messages that have the stamp, for as far as a name can reach."""
    messages: list[str] = []
    mark, length = stamp.encode(), 0
    for raw in lines:
        if length > _LONGEST_NAME or mark not in raw or (line := _parse(raw)).stamp != stamp or line.message is None:
            break
        messages.append(line.message)
        length += len(line.message) + 1
    return messages


def _bare_line(search: Search) -> str:
    line = _parse(search.peek() or b"")
    return "" if line.recognised else line.message or ""


def _unwrapped(text: str, search: Search) -> str:
    """The message with those of the next lines that make it whole. A line that starts a message is never one."""
    parts = [text]
    for raw in search.after(_MOST_PARTS):
        line = _parse(raw)
        if line.message is None or starts_as_a_driver(line.message):
            break
        parts.append(line.message)
        if whole := mended(parts):
            for _ in parts[1:]:
                search.take()
            return whole
    return text


def _joined(messages: Iterable[Message]) -> Iterator[Message]:
    """The messages, with the parts of the driver's long ones put together."""
    held: list[Message] = []  # a long message, then those that came while it may still go on
    last = 0
    for record in messages:
        number = record.sequence or 0
        if held and number <= last and _LONG_GOES_ON.match(record.message):
            held[0] = replace(held[0], message=f"{held[0].message}\n{record.message}")
            continue
        is_long = not record.doubt and record.message.startswith(_LONG_STARTS)
        if held and (is_long or number > last):
            yield from held
            held = []
        if is_long:
            last = number + _LONG_SPAN
        if is_long or held:
            held.append(record)
        else:
            yield record
    yield from held
