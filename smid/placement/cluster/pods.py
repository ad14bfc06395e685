"""A Pod, as placement sees it."""

import re
from datetime import datetime
from enum import StrEnum
from sys import intern
from typing import TypeVar

import msgspec

from ...model.text import printable
from ..scoring.values import MOST_GPUS, MOST_PODS, WHOLE, Demand, Policy, Priority, Share, Topology
from .quantities import Metadata, Quantities, accelerators, counts, mig_slices, other_resources, whole_number
from .rules import NO_RULES, Rules, RulesSpec, read_rules

Word = TypeVar("Word", bound=StrEnum)

HIGH = 1000  # the value of smid-high; smid-medium is 0, as is a pod without a class, and smid-low is below
_SYSTEM = 2_000_000_000
_HAMI = ("nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores")
_CLASSES = {f"smid-{priority}": priority for priority in Priority}


class _Resources(msgspec.Struct, frozen=True):
    requests: Quantities | None = None
    limits: Quantities | None = None


class _Port(msgspec.Struct, rename="camel"):
    host_port: int = 0  # the API server fills it in for a pod on the host's network


class _Container(msgspec.Struct, rename="camel"):
    resources: _Resources | None = None
    restart_policy: str | None = None
    ports: list[_Port] | None = None


class _ClaimName(msgspec.Struct, rename="camel"):
    resource_claim_name: str | None = None


class _PodSpec(RulesSpec, frozen=True, rename="camel"):
    node_name: str = ""
    resource_claims: list[_ClaimName] | None = None
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    resources: _Resources | None = None
    overhead: Quantities | None = None
    priority: int | None = None
    priority_class_name: str = ""


class _PodStatus(msgspec.Struct, frozen=True, rename="camel"):
    start_time: datetime | None = None
    resource_claim_statuses: list[_ClaimName] | None = None  # of the claims that were made from templates


class KubePod(msgspec.Struct):
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    spec: _PodSpec = _PodSpec()
    status: _PodStatus = _PodStatus()


class Pod(msgspec.Struct, frozen=True, kw_only=True):
    key: str
    namespace: str
    name: str
    demand: Demand
    labels: dict[str, str] = {}
    node: str = ""
    created: str = ""
    gang: str = ""  # with its namespace
    gang_size: int = 1
    topology: Topology = Topology.NONE
    daemon: bool = False  # it belongs on its node whatever the node's state: smid itself is one
    rank: int = 0  # its priority, as a number
    classed: bool = False  # its PriorityClass is one of smid's
    has_policy: bool = False  # of its own
    rules: Rules = NO_RULES  # left out once it is bound, unless it is in a gang
    started: float | None = None  # of a gang's member
    claims: tuple[str, ...] = ()  # with their namespace
    leaving: bool = False
    granted: tuple[tuple[str, int, int], ...] = ()
    chips: tuple[int, ...] = ()
    problem: str = ""  # with its annotations

    @property
    def critical(self) -> bool:
        return self.rank >= _SYSTEM


def _key(metadata: Metadata) -> str:
    return metadata.uid or f"{metadata.namespace or 'default'}/{metadata.name}"


def read_pod(found: KubePod, policy: Policy) -> Pod:
    meta, spec, problems = found.metadata, found.spec, []
    notes, namespace = meta.annotations or {}, intern(meta.namespace or "default")

    def word(key: str, default: Word) -> Word:
        try:
            return type(default)(notes.get(key, default))
        except ValueError:
            problems.append(f"{key} is {printable(notes[key], 40)!r}; it must be one of {', '.join(type(default))}")
            return default

    topology, gang = word("smid.io/topology", Topology.NONE), notes.get("smid.io/gang", "")
    size = whole_number(notes.get("smid.io/gang-size")) or 0
    if (gang or "smid.io/gang-size" in notes) and not (gang and 1 <= size <= MOST_PODS):
        problems.append(f"a gang needs smid.io/gang, and smid.io/gang-size from 1 to {MOST_PODS:,}")
    if not gang and topology is not Topology.NONE:
        gang, size = f"pod/{_key(meta)}", 1
    value = spec.priority or 0
    by_value = Priority.LOW if value < 0 else Priority.HIGH if value >= HIGH else Priority.MEDIUM
    demand = _demand(spec, word("smid.io/policy", policy), _CLASSES.get(spec.priority_class_name, by_value))
    granted = re.findall(r"([^,:;]{1,99}),[^,:;]{0,99},([0-9]{1,9}),([0-9]{1,3}):", _hami_record(notes))
    chips = re.findall(r"-([0-9]{1,3})\b", notes.get("huawei.com/AscendReal", "")[:4096])
    claims = [*(spec.resource_claims or ()), *(found.status.resource_claim_statuses or ())]
    rules = NO_RULES
    if gang or not spec.node_name:
        host_port = any(port.host_port for container in _lasting(spec) for port in container.ports or ())
        rules = read_rules(spec, namespace, meta.labels or {}, host_port)
    return Pod(
        key=_key(meta),
        namespace=namespace,
        name=meta.name,
        demand=demand,
        labels={intern(key): intern(value) for key, value in (meta.labels or {}).items()},
        node=intern(spec.node_name),
        created=meta.creation_timestamp or "",
        gang=f"{namespace}/{gang}" if gang and not problems else "",
        gang_size=size,
        topology=topology,
        daemon=any(owner.kind == "DaemonSet" for owner in meta.owner_references or ()),
        rank=value,
        classed=spec.priority_class_name in _CLASSES,
        has_policy="smid.io/policy" in notes,
        rules=rules,
        started=found.status.start_time.timestamp() if gang and found.status.start_time else None,
        claims=tuple(sorted({f"{namespace}/{it.resource_claim_name}" for it in claims if it.resource_claim_name})),
        leaving=bool(meta.deletion_timestamp),
        granted=tuple((uuid, int(mib), int(cores)) for uuid, mib, cores in granted) if demand.gpus else (),
        chips=tuple(sorted(set(map(int, chips)))) if demand.gpus else (),
        problem="; ".join(problems),
    )


def _hami_record(notes: dict[str, str]) -> str:
    return notes.get("hami.io/vgpu-devices-allocated", "")[: 128 * MOST_GPUS]


def _asked(resources: _Resources | None) -> dict[str, int]:
    return counts((resources.limits or {}) | (resources.requests or {})) if resources else {}


def _sum(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    return first | {name: first.get(name, 0) + count for name, count in second.items()}


def _total(spec: _PodSpec) -> dict[str, int]:
    """As the scheduler adds it up: an init container runs alone, but for the sidecars that started before it."""
    running: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container in spec.init_containers or ():
        both = _sum(running, _asked(container.resources))
        if container.restart_policy == "Always":
            running = both
        else:
            peak |= {name: count for name, count in both.items() if count > peak.get(name, 0)}
    for container in spec.containers or ():
        running = _sum(running, _asked(container.resources))
    of_pod = counts(spec.resources.requests) if spec.resources else {}
    higher = {name: count for name, count in peak.items() if count > running.get(name, 0)}
    return _sum(running | higher | of_pod, counts(spec.overhead))


def _lasting(spec: _PodSpec) -> list[_Container]:
    """The containers that run side by side."""
    return [*(it for it in spec.init_containers or () if it.restart_policy == "Always"), *(spec.containers or ())]


def _shares(containers: list[_Container]) -> tuple[Share, ...]:
    """HAMi serves each container by itself. MiB win over a percentage, and without either it gets all the memory."""
    found = []
    for container in containers[:MOST_GPUS]:
        asked = _asked(container.resources)
        mib, percent, cores = (asked.get(name, 0) for name in _HAMI)
        if gpus := asked.get("nvidia.com/gpu") or int(bool(mib or percent or cores)):
            percent = 0 if mib else min(percent or 100, 100)
            found.append(Share(min(gpus, MOST_GPUS + 1), min(mib, 2**30), percent, min(cores, 100)))
    return tuple(found)


def _demand(spec: _PodSpec, policy: Policy, priority: Priority) -> Demand:
    total = _total(spec)
    gpus, share, mib = sum(accelerators(total).values()), WHOLE, 0
    shares = _shares(_lasting(spec)) or _shares(spec.init_containers or [])[:1] if total.keys() & _HAMI else ()
    if shares:
        gpus = sum(it.gpus for it in shares)
        share = sum(it.gpus * 10 * max(it.percent, it.cores) for it in shares) // gpus
        mib = sum(it.gpus * it.mib for it in shares) // gpus
    model = (spec.node_selector or {}).get("smid.io/gpu.model")
    return Demand(
        gpus=min(gpus, MOST_GPUS * WHOLE),
        share=share,
        gpu_mib=mib,
        shares=shares,
        mig=mig_slices(total),
        others=other_resources(total),
        cpu_milli=total.get("cpu", 0),
        memory_mib=total.get("memory", 0),
        models=(model,) if model else (),
        policy=policy,
        priority=priority,
    )
