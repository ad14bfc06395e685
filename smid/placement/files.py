"""The cluster file and a job stream's lines. An unknown key is an error: a typo must not pass for a default."""

import math
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Annotated, BinaryIO, Literal, TypeVar, get_args

import msgspec
from msgspec import Meta

from ..model.cluster_file import check_keys, unknown_key
from ..model.errors import SmidError
from ..model.findings import Verdict
from ..model.text import printable
from ..model.vitals import Vitals
from .decoding import check_depth, decode
from .scoring.devices import CHIPS
from .scoring.values import (
    MOST_AMOUNT,
    MOST_GPUS,
    MOST_NODES,
    MOST_PODS,
    WHOLE,
    Demand,
    NodeInfo,
    Policy,
    Pool,
    Priority,
    Rings,
    Topology,
)

T = TypeVar("T", bound=msgspec.Struct)

MOST_FILE = 64 << 20
MOST_LINE = 64 << 10
MOST_PROFILES = 64

Name = Annotated[str, Meta(min_length=1, max_length=253)]
Label = Annotated[str, Meta(max_length=253)] | None
Amount = Annotated[int, Meta(ge=0, le=MOST_AMOUNT)]
Slices = Annotated[dict[Name, Annotated[int, Meta(ge=1, le=1024)]], Meta(max_length=MOST_PROFILES)]
Health = Literal["healthy", "degraded", "unknown", "faulty"]

_CHOICES: dict[str, Iterable[str]] = {
    "health": get_args(Health),
    "pool": Pool,
    "rings": Rings,
    "topology": Topology,
    "policy": Policy,
    "priority": Priority,
}


class _NodeEntry(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    name: Name
    gpus: Annotated[int, Meta(ge=0, le=MOST_GPUS)]
    cpu_milli: Amount
    memory_mib: Amount
    model: Label = None
    health: Health | None = None
    leaf: Label = None
    spine: Label = None
    nvlink_domain: Label = None
    pool: Pool | None = None
    owner: Label = None
    replicas: Annotated[int, Meta(ge=1, le=WHOLE)] = 1
    mig: Slices = {}
    rings: Rings | None = None
    vitals: Vitals | None = None
    guids: list[str] = []  # for `smid fabric`, which reads the same file

    def __post_init__(self) -> None:
        if self.rings and (self.gpus != CHIPS[self.rings] or self.replicas > 1):
            raise ValueError(f"rings {self.rings} need gpus to be {CHIPS[self.rings]}, and no replicas")
        if self.vitals and len(self.vitals.gpus) not in (0, self.gpus):
            raise ValueError(f"the vitals describe {len(self.vitals.gpus)} GPUs, and the node has {self.gpus}")

    def node(self) -> NodeInfo:
        return NodeInfo(
            name=self.name,
            gpus=self.gpus,
            cpu_milli=self.cpu_milli,
            memory_mib=self.memory_mib,
            model=self.model or "",
            health=Verdict(self.health or "healthy"),
            leaf=self.leaf or "",
            spine=self.spine or "",
            domain=self.nvlink_domain or "",
            pool=self.pool or Pool.PUBLIC,
            owner=self.owner or "",
            replicas=self.replicas,
            mig=self.mig,
            rings=self.rings,
            vitals=self.vitals,
        )


class _ClusterFile(msgspec.Struct, forbid_unknown_fields=True):
    nodes: Annotated[list[_NodeEntry], Meta(max_length=MOST_NODES)]


class JobSpec(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    name: Name
    pods: Annotated[int, Meta(ge=1, le=MOST_PODS)] = 1
    gpus: Annotated[float, Meta(ge=0, le=MOST_AMOUNT)] = 0
    cpu_milli: Amount = 0
    memory_mib: Amount = 0
    mig: Slices = {}
    models: Annotated[list[Name], Meta(max_length=64)] | None = None
    topology: Topology | None = None
    policy: Policy | None = None
    priority: Priority | None = None
    owner: Label = None

    def __post_init__(self) -> None:
        if self.gpus > 1 and self.gpus % 1:
            raise ValueError(f"gpus is {self.gpus}; it must be 0, a share of one GPU, or a whole number")

    def demand(self, policy: Policy) -> Demand:
        shared = 0 < self.gpus < 1
        return Demand(
            gpus=1 if shared else int(self.gpus),
            # Up, so that shares never add to more than a GPU; the margin is for 0.07 * 1000 = 70.00000000000001.
            share=max(1, math.ceil(self.gpus * WHOLE - 1e-6)) if shared else WHOLE,
            mig=self.mig,
            cpu_milli=self.cpu_milli,
            memory_mib=self.memory_mib,
            models=tuple(sorted(set(self.models or ()))),
            policy=self.policy or policy,
            priority=self.priority or Priority.MEDIUM,
            owners=(self.owner,) if self.owner else (),
        )


class Release(msgspec.Struct, forbid_unknown_fields=True):
    release: Name


class _Either(msgspec.Struct):
    release: msgspec.Raw = msgspec.Raw()


def read_cluster(stream: BinaryIO, name: str, warn: Callable[[str], object] = lambda problem: None) -> list[NodeInfo]:
    data = stream.read(MOST_FILE + 1)
    try:
        if len(data) > MOST_FILE:
            raise SmidError(f"the file is larger than {MOST_FILE >> 20} MiB")
        if not data.strip():
            raise SmidError("the file is empty")
        check_depth(data)
        check_keys(data.decode("utf-8-sig", "replace"), lambda problem: warn(f"{name}: {problem}"))
        entries = _parse(data, _ClusterFile).nodes
        if twice := [node for node, times in Counter(entry.name for entry in entries).items() if times > 1]:
            raise SmidError(f"two nodes are named {printable(twice[0])}")
        if len({profile for entry in entries for profile in entry.mig}) > MOST_PROFILES:
            raise SmidError(f"there are more than {MOST_PROFILES} MIG profiles")
    except SmidError as error:
        raise SmidError(f"{name}: {_by_line(str(error), data)}") from None
    return [entry.node() for entry in entries]


def numbered_lines(stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Those that are not blank. Of one that is too long, only enough to tell so."""
    for number in count(1):
        if not (line := stream.readline(MOST_LINE + 1)):
            return
        if line.strip() or len(line) > MOST_LINE:
            yield number, line
        while len(line) > MOST_LINE and not line.endswith(b"\n"):
            line = stream.readline(MOST_LINE + 1)


def read_line(line: bytes) -> JobSpec | Release:
    if len(line) > MOST_LINE:
        raise SmidError(f"the line is longer than {MOST_LINE >> 10} KiB")
    return _parse(line, Release) if _parse(line, _Either).release else _parse(line, JobSpec)


def _parse(data: bytes, kind: type[T]) -> T:
    check_depth(data)
    try:
        return decode(data.decode("utf-8-sig"), kind)
    except UnicodeError:
        raise SmidError("the text is not UTF-8; save it as that") from None
    except SmidError as error:
        if (match := re.fullmatch(r"Invalid enum value .*\.(\w+)`", str(error))) and match[1] in _CHOICES:
            raise SmidError(f"{error}; write one of {', '.join(_CHOICES[match[1]])}") from None
        if match := re.fullmatch(r"Object contains unknown field `(.*)`", str(error)):
            raise SmidError(unknown_key(match[1], kind.__struct_fields__)) from None
        raise


def _by_line(problem: str, data: bytes) -> str:
    """The decoder counts bytes, and an editor lines."""
    if not (match := re.fullmatch(r"(JSON is malformed: .*) \(byte (\d+)\)", problem)):
        return problem
    line = data.removeprefix(BOM_UTF8).count(b"\n", 0, int(match[2])) + 1
    return f"{match[1]} (line {line})"
