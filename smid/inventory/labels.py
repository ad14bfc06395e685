"""The labels that say what a node is made of, and how they replace those that it had."""

from collections import Counter
from collections.abc import Mapping

from ..model.findings import Verdict
from ..model.gpu import DriverState, Fabric, FabricState, Nvidia
from ..model.position import NVLINK_DOMAIN, label_value
from ..model.reading import Unknown, Unsupported, value_or
from ..model.snapshot import Sharing, Snapshot
from ..model.status import GpuStatus

HEALTH = "smid.io/health"
MODEL = "smid.io/gpu.model"
COUNT = "smid.io/gpu.count"
HEALTHY = "smid.io/gpu.healthy"
NUMA = "smid.io/numa.count"
RDMA = "smid.io/rdma.count"
SHARING = {way: f"smid.io/sharing.{way}" for way in Sharing}
PROFILE = "smid.io/mig."  # followed by a profile; the value counts its instances

UNREAD = ""  # in place of a value that cannot be read just now: the label stays as it is, even across a restart

_FIXED = frozenset({MODEL, COUNT, HEALTHY, NUMA, RDMA, NVLINK_DOMAIN, *SHARING.values()})
_SILENT = (DriverState.CLOSED, DriverState.TIMEOUT, DriverState.CRASHED)
_LONGEST_PROFILE = 59


def is_inventory(key: str) -> bool:
    """Whether the daemon owns this label. The rest of smid.io/ belongs to `smid fabric` and to administrators."""
    return key in _FIXED or key.startswith(PROFILE)


def inventory_labels(snapshot: Snapshot, gpus: list[GpuStatus]) -> dict[str, str]:
    """The node's labels. One that does not hold is absent, and one that cannot be read just now is `UNREAD`."""
    own = [gpu for gpu in gpus if gpu.verdict is not Verdict.UNSUPPORTED]  # not those of virtual machines
    labels = _accelerators(snapshot, own) | _nvidia(snapshot)
    if not isinstance(snapshot.numa, Unsupported):
        # A node of memory alone, such as a Grace Hopper GPU's, is no place to run.
        count = sum(bool(node.cpus) for node in value_or(snapshot.numa, ()))
        labels[NUMA] = UNREAD if isinstance(snapshot.numa, Unknown) else str(count)
    nics = value_or(snapshot.nics, ())
    # Virtual functions come and go with pods, but in a virtual machine they are all there is.
    count = sum(not nic.virtual_function for nic in nics) or len(nics)
    labels[RDMA] = UNREAD if isinstance(snapshot.nics, Unknown) else str(count)
    if isinstance(snapshot.sharing, Unknown):
        labels |= {key: UNREAD for way, key in SHARING.items() if way is not Sharing.MIG}
    return labels | {SHARING[way]: "true" for way in value_or(snapshot.sharing, ())}


def settle(labels: Mapping[str, str], before: Mapping[str, str]) -> dict[str, str]:
    """`labels` with each unread one as it was `before`."""
    unread = {key for key, value in labels.items() if value == UNREAD}
    if SHARING[Sharing.MIG] in unread:
        unread.update(key for key in before if key.startswith(PROFILE))
    kept = {key: before[key] for key in unread if key in before}
    return kept | {key: value for key, value in labels.items() if value != UNREAD}


def _accelerators(snapshot: Snapshot, gpus: list[GpuStatus]) -> dict[str, str]:
    if not gpus:
        unread = any(isinstance(reading, Unknown) for reading in (snapshot.pci, snapshot.nvidia, snapshot.npus))
        unread |= isinstance(snapshot.nvidia, Nvidia) and snapshot.nvidia.state in _SILENT
        return dict.fromkeys((MODEL, COUNT, HEALTHY), UNREAD) if unread else {COUNT: "0", HEALTHY: "0"}
    verdicts = Counter(gpu.verdict for gpu in gpus)
    undecided = verdicts[Verdict.UNKNOWN] and not verdicts[Verdict.FAULTY]
    # A GPU that has never answered has no UUID, and no better name than its PCI id.
    names = Counter(sorted(gpu.name for gpu in gpus if gpu.name and (gpu.uuid or gpu.index is not None)))
    return {
        MODEL: label_value(names.most_common(1)[0][0]) if names else UNREAD,
        COUNT: str(len(gpus)),
        HEALTHY: UNREAD if undecided else str(verdicts[Verdict.HEALTHY]),
    }


def _nvidia(snapshot: Snapshot) -> dict[str, str]:
    nvidia, mig = snapshot.nvidia, SHARING[Sharing.MIG]
    if isinstance(nvidia, Unsupported):
        return {}
    if not isinstance(nvidia, Nvidia) or nvidia.state is not DriverState.OK or (nvidia.unread and not nvidia.gpus):
        return {NVLINK_DOMAIN: UNREAD, mig: UNREAD}
    labels = _domain(nvidia)
    if nvidia.unread or any(isinstance(gpu.mig, Unknown) for gpu in nvidia.gpus):
        labels[mig] = UNREAD
    elif any(gpu.mig is True for gpu in nvidia.gpus):
        profiles = Counter(label_value(name[:_LONGEST_PROFILE]) for gpu in nvidia.gpus for name in gpu.mig_profiles)
        labels |= {mig: "true"} | {PROFILE + name: str(count) for name, count in profiles.items() if name}
    return labels


def _domain(nvidia: Nvidia) -> dict[str, str]:
    """The NVLink domain. It is absent where the GPUs disagree, as in GPU Feature Discovery."""
    fabrics = [gpu.fabric for gpu in nvidia.gpus if not isinstance(gpu.fabric, Unsupported)]
    joined = [fabric for fabric in fabrics if isinstance(fabric, Fabric) and fabric.state is FabricState.COMPLETED]
    if fabrics and not joined:
        return {NVLINK_DOMAIN: UNREAD}
    domains = {
        f"{fabric.cluster_uuid}.{fabric.clique}"
        for fabric in joined
        if fabric.cluster_uuid and fabric.clique is not None
    }
    return {NVLINK_DOMAIN: label_value(domains.pop())} if len(domains) == 1 else {}
