"""What placement reasons about. GPU amounts are in thousandths of a GPU."""

from enum import IntEnum, StrEnum
from typing import NamedTuple

import msgspec

from ...model.findings import Verdict
from ...model.vitals import Vitals

WHOLE = 1000
MOST_NODES = 200_000  # in a cluster file or a request
MOST_GPUS = 128  # on one node; MIG's `single` strategy makes 56 of 8
MOST_PODS = 10_000  # in one job or gang
MOST_AMOUNT = 10**12  # of CPU or memory: sums stay far inside 64 bits

Seats = tuple[tuple[int, int], ...]  # a GPU's position on its node, and the amount taken from it
Uses = tuple[tuple[int, int, int], ...]  # under HAMi: a GPU's position, MiB, and percent of its cores


class Policy(StrEnum):
    HYBRID = "hybrid"
    COMPACT = "compact"
    SPREAD = "spread"


class Topology(StrEnum):
    NONE = "none"
    BEST_EFFORT = "bestEffort"
    SINGLE_SWITCH = "singleSwitch"
    SINGLE_DOMAIN = "singleDomain"


class Pool(StrEnum):
    PUBLIC = "public"
    POOLED = "pooled"
    EXCLUSIVE = "exclusive"


class Priority(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


class Rings(StrEnum):
    """How Ascend chips are wired, where that limits which of them a pod may have."""

    TWO_OF_FOUR = "910"
    TWO_OF_EIGHT = "910b-16"
    PAIRS = "a3"


class Standing(IntEnum):
    """A pod goes to a node of the best standing that has room, whatever the other costs."""

    GOOD = 0
    DOUBTFUL = 1  # silent, never heard of, recently repaired, or often faulty
    POOR = 2  # degraded or unknown, or one of its GPUs is faulty, or a free one is slow
    FAULTY = 3


class HamiGpu(NamedTuple):
    mib: int
    cores: int  # percent; over 100 where they are oversold
    tasks: int  # containers that may share it


class Share(NamedTuple):
    """What one container asks of HAMi, for each of its GPUs."""

    gpus: int
    mib: int
    percent: int  # of the memory, where no MiB are given
    cores: int


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class NodeInfo(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    gpus: int = 0
    cpu_milli: int = 0
    memory_mib: int = 0
    model: str = ""
    health: Verdict | None = Verdict.HEALTHY  # None where smid does not run
    closed: bool = False  # cordoned, or not Ready
    leaf: str = ""
    spine: str = ""
    domain: str = ""
    pool: Pool = Pool.PUBLIC
    owner: str = ""
    replicas: int = 1  # time-slicing and MPS hand out each GPU this many times
    withheld: int = 0  # GPUs that the device plugin no longer offers
    gpu_mib: int = 0
    uuids: tuple[str, ...] = ()  # in the order of HAMi or of the DRA driver
    barred: tuple[int, ...] = ()  # GPUs that HAMi has cordoned or found unhealthy, or that have a device taint
    hami: tuple[HamiGpu, ...] = ()
    devices: dict[str, int] = {}  # the GPU of each DRA device
    mig: dict[str, int] = {}
    others: dict[str, int] = {}  # its other resources, such as NICs, huge pages and disk
    rings: Rings | None = None
    vitals: Vitals | None = None
    heard: float | None = None  # when smid last spoke for it, by the fleet's clock
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()


class Demand(msgspec.Struct, frozen=True, kw_only=True):
    """One pod's."""

    gpus: int = 0
    share: int = WHOLE  # of each of them
    gpu_mib: int = 0  # a share given as memory, whose size depends on the node
    shares: tuple[Share, ...] = ()  # under HAMi, each container's; `share` and `gpu_mib` are then their means
    mig: dict[str, int] = {}
    others: dict[str, int] = {}  # they matter only to how many of a gang fit on one node
    cpu_milli: int = 0
    memory_mib: int = 0
    models: tuple[str, ...] = ()
    policy: Policy = Policy.HYBRID
    priority: Priority = Priority.MEDIUM
    owners: tuple[str, ...] = ()  # the pools' owners that it belongs to
    any_pool: bool = False  # it may use other owners' nodes too

    @property
    def shared(self) -> bool:
        return self.gpus > 0 and self.share < WHOLE

    @property
    def cpu_only(self) -> bool:
        return not self.gpus and not self.mig


class PodHold(msgspec.Struct, frozen=True):
    """What one pod takes from one node."""

    node: str
    demand: Demand
    seats: Seats = ()
    holder: str = ""  # its name in the node's vitals
    granted: tuple[tuple[str, int, int], ...] = ()  # HAMi's record: UUID, MiB, percent of the cores
    chips: tuple[int, ...] = ()  # the Ascend device plugin's record
    claimed: tuple[str, ...] = ()  # the DRA devices that its claims were given
    uses: Uses = ()
