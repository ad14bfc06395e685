"""How a node is wired and how it is doing, as it tells the scorer on its heartbeat Lease.

Fields are only ever added. A reader ignores those it does not know, and a whole record of a higher version.
"""

import msgspec

from .findings import Severity, Verdict

ANNOTATION = "smid.io/vitals"
VERSION = 1

RECENT = 30 * 86400  # seconds for which a fault is told to the scorer
_HALF_LIFE = 21 * 86400


def fault_weight(age: float) -> float:
    """What a fault of that age says of the next: a node that has just failed is the likeliest to fail again."""
    return float(0.5 ** (max(age, 0) / _HALF_LIFE))


class IncidentBrief(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    reason: str
    severity: Severity
    summary: str
    subject: str = ""


class GpuVitals(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A GPU or an NPU chip. Loads are smoothed percentages; what cannot be read is None."""

    index: int | None = None
    uuid: str | None = None
    pci: str = ""
    verdict: Verdict = Verdict.HEALTHY
    numa: int | None = None
    link_group: int | None = None  # GPUs that reach each other by NVLink or HCCS share a number
    nic: bool | None = None  # a working RDMA port shares its NUMA node
    holders: tuple[str, ...] = ()  # "pod ml/train-0", "job 4711"
    busy: int | None = None  # SM occupancy, or utilisation where that is all there is
    memory_used: int | None = None
    memory_bandwidth: int | None = None
    pcie_load: int | None = None
    temperature: int | None = None  # °C
    fan: int | None = None
    power: int | None = None  # of its limit
    throttled: bool = False  # by heat or a power brake
    idle_seconds: int | None = None  # how long it has been held without being used
    slow: bool = False  # its last test found it so


class Vitals(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    gpus: tuple[GpuVitals, ...] = ()
    cpu_pressure: int | None = None  # percent of time in which some task stalled
    io_pressure: int | None = None
    faults: int = 0  # faulty incidents in the last 30 days
    repairs: int = 0  # disruptive repairs in the last 30 days
    last_fault: float | None = None  # when the last faulty incident closed, in seconds since the epoch
    guids: tuple[str, ...] = ()  # node GUIDs of its RDMA adapters: 16 lower-case hex digits
    doing: str = ""  # what smid is doing about the node, or why it holds back
    waiting_for_budget: bool = False
    lemon: float = 0  # its recent faults, each by `fault_weight`
    incidents: tuple[IncidentBrief, ...] = ()  # the gravest few of the open ones
    paused: bool = False
    held: bool = False
