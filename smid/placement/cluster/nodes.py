"""A Node, as placement sees it. A label that makes no sense counts as absent."""

from contextlib import suppress
from sys import intern

import msgspec

from ...model.findings import Verdict
from ...model.position import position_of
from ..scoring.devices import CHIPS
from ..scoring.values import MOST_GPUS, WHOLE, HamiGpu, NodeInfo, Pool, Rings, Taint
from .quantities import Metadata, Quantities, accelerators, counts, mig_slices, other_resources, whole_number

POOL, OWNER = "smid.io/pool", "smid.io/owner"
EXCLUSIVE = "smid.io/exclusive"  # the scorer's taint and label on such a node
_MODEL = ("smid.io/gpu.model", "nvidia.com/gpu.product")
_VERDICTS = {verdict.value: verdict for verdict in Verdict if verdict is not Verdict.UNSUPPORTED}
_POOLS = {pool.value: pool for pool in Pool}
_RINGS = {
    "chip4-node8": Rings.TWO_OF_FOUR,
    "module": Rings.TWO_OF_FOUR,
    "chip8-node16": Rings.TWO_OF_EIGHT,
    "module-910b-16": Rings.TWO_OF_EIGHT,
    "chip2-node16": Rings.PAIRS,
    "module-a3-16": Rings.PAIRS,
}


class _Condition(msgspec.Struct):
    type: str = ""
    status: str = ""


class _Taint(msgspec.Struct):
    key: str = ""
    value: str = ""
    effect: str = ""


class _NodeSpec(msgspec.Struct, frozen=True):
    unschedulable: bool = False
    taints: list[_Taint] | None = None


class _NodeStatus(msgspec.Struct, frozen=True):
    capacity: Quantities | None = None
    allocatable: Quantities | None = None
    conditions: list[_Condition] | None = None


class KubeNode(msgspec.Struct):
    metadata: Metadata
    spec: _NodeSpec = _NodeSpec()
    status: _NodeStatus = _NodeStatus()


class _HamiGpu(msgspec.Struct):
    """HAMi leaves out what is zero or false."""

    id: str
    devmem: int = 0
    health: bool = False
    count: int = 0
    devcore: int = 0

    def sizes(self) -> HamiGpu:
        sizes = (self.devmem or WHOLE, self.devcore or 100, self.count or 10)  # the last two are HAMi's defaults
        return HamiGpu(*(min(max(size, 1), 2**30) for size in sizes))


def pool_of(labels: dict[str, str]) -> Pool:
    """A misspelt pool keeps strangers out rather than letting them in."""
    return _POOLS.get(labels.get(POOL) or "public", Pool.EXCLUSIVE)


def read_node(found: KubeNode) -> NodeInfo:
    labels, notes = found.metadata.labels or {}, found.metadata.annotations or {}
    model, position = next((labels[key] for key in _MODEL if labels.get(key)), ""), position_of(labels)
    capacity = counts(found.status.capacity or found.status.allocatable)
    offered = counts(found.status.allocatable or found.status.capacity)
    resource, units = next(iter(accelerators(capacity).items()), ("", 0))
    replicas = whole_number(labels.get("nvidia.com/gpu.replicas")) or 1
    if replicas > WHOLE or units % replicas:
        replicas = 1
    gpus, withheld = units // replicas, max(0, units - offered.get(resource, 0)) // replicas
    if hami := _hami(notes.get("hami.io/node-nvidia-register", ""))[:MOST_GPUS]:
        gpus, replicas, withheld = len(hami), 1, 0
    cordoned = {uuid.strip() for uuid in notes.get("hami.io/device-cordon", "").split(",")}
    health = _VERDICTS.get(labels.get("smid.io/health", ""))
    if health is Verdict.FAULTY and notes.get("smid.io/withdrawn"):
        health = Verdict.DEGRADED  # the scheduler keeps claims off the broken GPUs
    ready = all(condition.status == "True" for condition in found.status.conditions or () if condition.type == "Ready")
    return NodeInfo(
        name=found.metadata.name,
        gpus=min(gpus, MOST_GPUS),
        cpu_milli=offered.get("cpu", 0),
        memory_mib=offered.get("memory", 0),
        model=model,
        health=health,
        closed=found.spec.unschedulable or not ready,
        leaf=position.leaf or "",
        spine=position.spine or "",
        domain=position.nvlink_domain or "",
        pool=pool_of(labels),
        owner=labels.get(OWNER, ""),
        replicas=replicas,
        withheld=withheld,
        gpu_mib=min(max(min((gpu.devmem for gpu in hami), default=0), 0), 2**30),
        uuids=tuple(gpu.id for gpu in hami),
        barred=tuple(at for at, gpu in enumerate(hami) if not gpu.health or gpu.id in cordoned),
        hami=tuple(gpu.sizes() for gpu in hami),
        mig=mig_slices(offered),
        others=other_resources(offered),
        rings=_rings(labels | notes, model, gpus) if resource == "huawei.com/Ascend910" else None,
        labels={intern(key): intern(value) for key, value in labels.items()},  # most are alike on every node
        taints=tuple(Taint(it.key, it.value, it.effect) for it in found.spec.taints or () if it.key != EXCLUSIVE),
    )


def _rings(marks: dict[str, str], model: str, chips: int) -> Rings | None:
    # A 910B is asked for under the 910's name. With 8 chips it has no rings.
    unmarked = "" if "910b" in model.lower() else "module"
    rings = _RINGS.get(marks.get("huawei.com/schedule_policy") or marks.get("accelerator-type") or unmarked)
    return rings if rings and CHIPS[rings] == chips else None


def _hami(text: str) -> list[_HamiGpu]:
    if text.startswith("["):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text, type=list[_HamiGpu])
        return []
    older = [fields for entry in text.split(":") if len(fields := entry.split(",")) >= 7]
    sizes = ([whole_number(field) or 0 for field in fields[1:4]] for fields in older)
    return [
        _HamiGpu(fields[0], mib, fields[6] == "true", count, cores)
        for fields, (count, mib, cores) in zip(older, sizes, strict=True)
    ]
