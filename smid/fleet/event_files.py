"""Tallies in one pass over the saved output of `smid events --json`. Only the groups are kept, never the events."""

import operator
import re
import struct
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import product
from typing import Annotated, Any, BinaryIO

import msgspec

from ..model.event_filter import JOB_FIELDS
from ..model.tally import Row, Tally, path_of
from ..support.streams import Damaged, blocks

_PREFIX = re.compile(rb"[ \t]*[\w.@-]+:[ \t]*")  # of clush and pdsh; or of grep, given several files
_LISTS = {*JOB_FIELDS, "teams"}
_FLOATS = {"detect_seconds", "isolate_seconds"}
_WHOLE = {"count", "gpus", "gpu_seconds", "idle_gpu_seconds", "peak_memory_mib", "peak_busy", "gpu_memory_mib"}
_COMBINE: dict[str, Callable[[int, int], int]] = {"min": min, "max": max, "sum": operator.add}
_SINGLE = struct.Struct("f")

Complain = Callable[[int, str], None]  # takes a line's number, and what is wrong with it


class _Event(msgspec.Struct, gc=False):
    action: str
    id: str = ""
    kind: str = "event"


class _Host(msgspec.Struct, gc=False):
    name: str


class FileTallies:
    def __init__(self, tallies: Sequence[Tally], since: float | None, until: float) -> None:
        self.events = 0
        self._until = round(until * 1000)
        self._groups = [_Groups(tally, None if tally.whole_past else since) for tally in tallies]
        self._of_all = [groups for groups in self._groups if not groups.tally.events]
        self._by_event = {
            event: self._of_all + [groups for groups in self._groups if event in groups.tally.events]
            for tally in tallies
            for event in tally.events
        }
        self._summed = {
            event for tally in tallies for how, _ in tally.measures if how == "sum" for event in tally.events
        }
        self._seen: set[int] = set()  # files may overlap, which only a sum would notice
        self._decode: Callable[[bytes], Any] = msgspec.json.Decoder(_document_type(tallies)).decode

    def read(self, stream: BinaryIO, complain: Complain) -> None:
        number = 0
        try:
            for block in blocks(stream):
                for line in block.splitlines():
                    number += 1
                    if not line.startswith(b"{") and (prefix := _PREFIX.match(line)):
                        line = line[prefix.end() :]
                    try:
                        self._take(self._decode(line), line)
                    except (ValueError, OverflowError, RecursionError) as error:
                        if line.strip():
                            complain(number, str(error))
        except Damaged as error:
            complain(number + 1, str(error))

    def _take(self, document: Any, line: bytes) -> None:
        self.events += 1
        document.time = time = round(document.at.timestamp() * 1000)
        event = document.event
        if time > self._until or document.smid.drill:
            return
        if event.action in self._summed and event.id:
            if (id := hash(event.id)) in self._seen:
                return
            self._seen.add(id)
        for groups in self._by_event.get(event.action, self._of_all):
            if time >= groups.since:
                groups.add(document, line)

    def rows(self) -> dict[Tally, list[Row]]:
        return {groups.tally: list(groups.rows()) for groups in self._groups}


class _Groups:
    def __init__(self, tally: Tally, since: float | None) -> None:
        self.tally = tally
        self.since = float("-inf") if since is None else round(since * 1000)
        self._key = _getter(tally.by)
        self._updates = [
            (at, operator.attrgetter(_attribute(name)), _COMBINE[how]) for at, (how, name) in enumerate(tally.measures)
        ]
        self._spreads = not _LISTS.isdisjoint(tally.by)
        self._selects = bool(tally.having or tally.outcome or tally.phrase or tally.job)
        self._measures: dict[Row, list[int | None]] = {}
        self._latest: dict[Row, tuple[int, bytes]] = {}
        self._texts: dict[object, object] = {}

    def add(self, document: Any, line: bytes) -> None:
        if self._selects and not self._wanted(document):
            return
        key = self._key(document)
        for one in _spread(key) if self._spreads else (key,):
            if (values := self._measures.get(one)) is None:
                # The same few texts stand in many keys.
                one = tuple(self._texts.setdefault(part, part) if isinstance(part, str) else part for part in one)
                values = self._measures[one] = [None] * len(self._updates)
            for at, get, combine in self._updates:
                if (new := get(document)) is not None:
                    values[at] = new if (old := values[at]) is None else combine(old, new)
            if self.tally.latest and (one not in self._latest or document.time >= self._latest[one][0]):
                self._latest[one] = document.time, line

    def _wanted(self, document: Any) -> bool:
        tally, own = self.tally, document.smid
        return (
            (not tally.having or getattr(own, tally.having) not in (None, ()))
            and (not tally.outcome or own.outcome == tally.outcome)
            and tally.phrase in document.message
            and (not tally.job or any(tally.job.names(name) for field in JOB_FIELDS for name in getattr(own, field)))
        )

    def rows(self) -> Iterable[Row]:
        tally = self.tally
        for key, values in self._measures.items():
            # Elasticsearch keeps fractions in single precision, and both ways must give the same answers.
            row = [_SINGLE.unpack(_SINGLE.pack(part))[0] if isinstance(part, float) else part for part in key]
            row += [
                value or 0 if how == "sum" else value for (how, _), value in zip(tally.measures, values, strict=True)
            ]
            if tally.latest:
                own = msgspec.json.decode(self._latest[key][1].decode(errors="replace")).get("smid", {})
                row.append({name: own[name] for name in tally.latest if name in own})
            yield tuple(row)


def _spread(key: Row) -> Iterable[Row]:
    return product(*[(set(part) or (None,)) if type(part) is tuple else (part,) for part in key])


def _attribute(name: str) -> str:
    return "time" if name == "time" else path_of(name)


def _getter(names: Sequence[str]) -> Callable[[Any], Row]:
    get = operator.attrgetter(*map(_attribute, names))
    return get if len(names) > 1 else lambda document: (get(document),)


def _document_type(tallies: Sequence[Tally]) -> type:
    """An event with only the fields that are asked for, so that the decoder skips the rest."""
    names = {name for tally in tallies for name in (*tally.by, *(name for _, name in tally.measures), tally.having)}
    names |= {"outcome"} | {name for tally in tallies if tally.job for name in JOB_FIELDS}
    fields: list[tuple[str, Any, Any]] = [("drill", bool, False)]
    for name in sorted(name for name in names if name and path_of(name).startswith("smid.")):
        if name in _LISTS:
            fields.append((name, tuple[str, ...], ()))
        else:
            seconds = Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]
            fields.append((name, (seconds if name in _FLOATS else int if name in _WHOLE else str) | None, None))
    own = msgspec.defstruct("Own", fields, frozen=True, gc=False)
    top: list[Any] = [("at", datetime), ("event", _Event), ("host", _Host), ("smid", own, own()), ("message", str, "")]
    return msgspec.defstruct("Document", [*top, ("time", int, 0)], rename={"at": "@timestamp"}, gc=False)
