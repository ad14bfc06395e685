"""A Pod, as placement sees it."""

import re
from collections import Counter
from enum import StrEnum
from typing import TypeVar

import msgspec

from ...model.text import printable
from ..scoring.values import MOST_GPUS, MOST_PODS, WHOLE, Demand, Policy, Priority, Topology
from .quantities import Metadata, Quantities, accelerators, counts, mig_slices, whole_number

Word = TypeVar("Word", bound=StrEnum)

HIGH = 1000  # the value of smid-high; smid-medium is 0, as is a pod without a class, and smid-low is below
_SYSTEM = 2_000_000_000
_CLASSES = {f"smid-{priority}": priority for priority in Priority}


class _Resources(msgspec.Struct, frozen=True):
    requests: Quantities | None = None
    limits: Quantities | None = None


class _Container(msgspec.Struct, rename="camel"):
    resources: _Resources | None = None
    restart_policy: str | None = None


class _PodSpec(msgspec.Struct, frozen=True, rename="camel"):
    node_name: str = ""
    node_selector: dict[str, str] | None = None
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    resources: _Resources | None = None
    overhead: Quantities | None = None
    priority: int | None = None
    priority_class_name: str = ""


class KubePod(msgspec.Struct):
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    spec: _PodSpec = _PodSpec()


class Pod(msgspec.Struct, frozen=True, kw_only=True):
    key: str
    namespace: str
    name: str
    demand: Demand
    node: str = ""
    created: str = ""
    gang: str = ""  # with its namespace
    gang_size: int = 1
    topology: Topology = Topology.NONE
    daemon: bool = False  # it belongs on its node whatever the node's state: smid itself is one
    critical: bool = False
    leaving: bool = False
    granted: tuple[tuple[str, int, int], ...] = ()
    chips: tuple[int, ...] = ()
    problem: str = ""  # with its annotations


def _key(metadata: Metadata) -> str:
    return metadata.uid or f"{metadata.namespace or 'default'}/{metadata.name}"


def read_pod(found: KubePod, policy: Policy) -> Pod:
    meta, spec, problems = found.metadata, found.spec, []
    notes, namespace = meta.annotations or {}, meta.namespace or "default"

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
    return Pod(
        key=_key(meta),
        namespace=namespace,
        name=meta.name,
        demand=demand,
        node=spec.node_name,
        created=meta.creation_timestamp or "",
        gang=f"{namespace}/{gang}" if gang and not problems else "",
        gang_size=size,
        topology=topology,
        daemon=any(owner.kind == "DaemonSet" for owner in meta.owner_references or ()),
        critical=value >= _SYSTEM,
        leaving=bool(meta.deletion_timestamp),
        granted=tuple((uuid, int(mib), int(cores)) for uuid, mib, cores in granted) if demand.gpus else (),
        chips=tuple(sorted(set(map(int, chips)))) if demand.gpus else (),
        problem="; ".join(problems),
    )


def _hami_record(notes: dict[str, str]) -> str:
    return notes.get("hami.io/vgpu-devices-allocated", "")[: 128 * MOST_GPUS]


def _asked(resources: _Resources | None) -> Counter[str]:
    return Counter(counts((resources.limits or {}) | (resources.requests or {}))) if resources else Counter()


def _total(spec: _PodSpec) -> Counter[str]:
    """As the scheduler adds it up: an init container runs alone, but for the sidecars that started before it."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.init_containers or ():
        if container.restart_policy == "Always":
            running += _asked(container.resources)
        else:
            peak |= running + _asked(container.resources)
    for container in spec.containers or ():
        running.update(_asked(container.resources))
    of_pod = counts(spec.resources.requests) if spec.resources else {}
    return Counter({**(running | peak), **of_pod}) + Counter(counts(spec.overhead))


def _demand(spec: _PodSpec, policy: Policy, priority: Priority) -> Demand:
    total = _total(spec)
    # HAMi: a pod that names no amount of memory gets all of it.
    mib, percent = total["nvidia.com/gpumem"], total["nvidia.com/gpumem-percentage"]
    share = min(10 * max(percent, total["nvidia.com/gpucores"]), WHOLE) if mib or percent else WHOLE
    model = (spec.node_selector or {}).get("smid.io/gpu.model")
    return Demand(
        gpus=min(sum(accelerators(total).values()) or int(share < WHOLE), MOST_GPUS * WHOLE),
        share=share,
        gpu_mib=min(mib, 2**30),
        mig=mig_slices(total),
        cpu_milli=total["cpu"],
        memory_mib=total["memory"],
        models=(model,) if model else (),
        policy=policy,
        priority=priority,
    )
