"""Reads the output of `ibnetdiscover`: a record for each device, then a line for each of its cabled ports."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from ..model.errors import SmidError
from ..model.text import printable
from ..support.streams import Damaged, blocks
from .wiring import Wiring

MAX_BYTES = 64 << 20  # a full subnet takes about 25 MiB
MAX_LINES = 2_000_000
_LONGEST_LINE = 1024  # a description is at most 64 bytes

# Colours and cursor moves, and a tab as `cat -T`, rsyslog and JSON spell it.
_TERMINAL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\^I|#011|\\t")
_DEVICE = r'"(?P<kind>[SHR])-(?P<guid>[0-9a-fA-F]{16})"'
_PORT_NOTES = r"(?:\[ext \d+\])?\s*(?:\([0-9a-fA-F]+\))?"
_COMMENT = r'\s*(?:#[^"]*(?:"(?P<description>.*)")?.*)?'
_OPENS_RECORD = re.compile(r'(?:Switch|Ca|Rt)(?:\s+\d|\d+\s*")')  # a terminal's log may have dropped the tab
_OPENS_PORT = re.compile(r"\[\d+\]\s*(?:[\"(\[]|$)")
_RECORD = re.compile(rf"[A-Za-z]+\s*\d+\s*{_DEVICE}{_COMMENT}")
_PORT = re.compile(rf"\[(?P<port>\d{{1,3}})\]{_PORT_NOTES}\s*{_DEVICE}\[(?P<far>\d{{1,3}})\]{_PORT_NOTES}{_COMMENT}")


def read_dump(stream: BinaryIO, name: str) -> Wiring:
    """Several dumps may follow each other, as when each rail is a subnet of its own."""
    dump = _Dump()
    try:
        for number, line in _lines(stream):
            try:
                dump.take(line)
            except SmidError as error:
                raise SmidError(f"line {number}: {error}") from None
        return dump.finish()
    except (SmidError, Damaged) as error:
        raise SmidError(f"{printable(name)}: {error}") from None


def _lines(stream: BinaryIO) -> Iterator[tuple[int, str]]:
    size = number = 0
    for block in blocks(stream):
        lines = block.splitlines()
        size += len(block)
        if size > MAX_BYTES or number + len(lines) > MAX_LINES:
            raise SmidError(f"a dump may hold at most {MAX_BYTES >> 20} MiB and {MAX_LINES:,} lines")
        for line in lines:
            number += 1
            text = _TERMINAL.sub(" ", line[:_LONGEST_LINE].decode(errors="replace"))
            yield number, " ".join(text.split()).lstrip("> ")


class _Dump:
    def __init__(self) -> None:
        self._wiring = Wiring()
        self._device: tuple[str, str] | None = None  # the kind and GUID of the record being read
        self._peers: dict[tuple[str, int], str] = {}
        self._reached_adapters = False

    def take(self, line: str) -> None:
        """Lines that are neither records nor ports are attributes, chassis headings or the tool's warnings."""
        if _OPENS_RECORD.match(line):
            self._record(_parsed(_RECORD, line))
        elif _OPENS_PORT.match(line):
            self._port(_parsed(_PORT, line))
        elif line.startswith("vendid="):
            self._device = None

    def _record(self, found: re.Match[str]) -> None:
        kind, guid = self._device = found["kind"], found["guid"].lower()
        if kind == "S":
            self._wiring.switches[guid] = found["description"] or ""
        elif kind == "H":
            self._wiring.adapters[guid] = found["description"] or self._wiring.adapters.get(guid, "")
            self._reached_adapters = True
        self._wiring.check_size()

    def _port(self, found: re.Match[str]) -> None:
        if self._device is None:
            raise SmidError("a port comes before the Switch or Ca line that it belongs to")
        (kind, guid), port, peer = self._device, int(found["port"]), found["guid"].lower()
        if self._peers.setdefault((guid, port), peer) != peer:
            raise SmidError(f"port {port} of {guid} leads to two devices: dumps of different times are mixed")
        match kind, found["kind"]:
            case "S", "S":
                self._wiring.join(guid, peer)
            case "S", "H":
                self._wiring.adapters.setdefault(peer, found["description"] or "")
                self._wiring.plug(peer, guid, port)
                self._wiring.check_size()
            case "H", "S":
                self._wiring.plug(guid, peer, int(found["far"]))

    def finish(self) -> Wiring:
        wiring = self._wiring
        if not wiring.switches:
            raise SmidError("found no switch: give the output of `ibnetdiscover`, run without -l, -p, -H or -S")
        mentioned = {switch for cables in wiring.uplinks.values() for switch, _ in cables} | wiring.neighbours.keys()
        if missing := mentioned - wiring.switches.keys():
            raise SmidError(f"the dump is cut short: cables lead to switch {min(missing)}, which it does not list")
        if not self._reached_adapters:  # they come last, so only they show that the last switch is whole
            raise SmidError("the dump is cut short: it ends before the first adapter (a Ca line)")
        return wiring


def _parsed(pattern: re.Pattern[str], line: str) -> re.Match[str]:
    if found := pattern.fullmatch(line):
        return found
    raise SmidError(f"this is not how ibnetdiscover writes a device or a port: {printable(line, 80)}")
