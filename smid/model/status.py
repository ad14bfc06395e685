"""The present state, as the CLI prints it and the outputs publish it."""

import msgspec

from .diagnosis import Tested
from .findings import Verdict
from .incident import IncidentReport, PastFault
from .position import Position
from .repair import Phase
from .settings import Mode
from .vitals import Vitals


class GpuStatus(msgspec.Struct, frozen=True, kw_only=True):
    """A GPU or an NPU. A vital that could not be read is None."""

    id: str
    index: int | None
    pci: str
    uuid: str | None
    name: str
    verdict: Verdict
    note: str = ""  # why it has no vitals
    temperature: int | None = None
    power: float | None = None
    power_limit: float | None = None
    memory_used: int | None = None
    memory_total: int | None = None
    utilization: int | None = None
    holders: list[str] = []  # the pods, jobs or users that have it
    processes: int = 0
    busy: int | None = None  # smoothed percent: SM occupancy, or utilisation where that is all there is
    idle_seconds: int | None = None  # how long it has been held without being used, once that is long enough to flag
    past_faults: list[PastFault] = []  # of the last 30 days, oldest first


class CheckStatus(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    status: Verdict
    area: str  # gpu, network or host
    detail: str = ""  # why it is unknown
    notes: list[str] = []  # findings of severity `info`
    advisory: bool = False  # a plug-in or script: its `unknown` does not count


class RepairStatus(msgspec.Struct, frozen=True, kw_only=True):
    phase: Phase | None = None  # only a daemon knows it
    phase_words: str = ""  # the phase, as its scheduler would say it
    summary: str = ""  # what smid is doing, or why it holds back
    out_of_service: bool = False  # by smid's decision
    withdrawn: tuple[str, ...] = ()  # the UUIDs of GPUs that smid keeps work off, on a node that is in service
    waiting_for_budget: bool = False
    held: bool = False
    held_by_hand: bool = False
    paused: bool = False


class Status(msgspec.Struct, frozen=True, kw_only=True):
    verdict: Verdict
    source: str  # daemon, host or file; or cluster, for what a silent node last published
    node: str
    mode: Mode
    time: float  # of the last reading, in seconds since the epoch
    driver: str | None = None
    cuda: str | None = None
    gpus: list[GpuStatus] = []
    checks: list[CheckStatus] = []
    incidents: list[IncidentReport] = []
    repair: RepairStatus = RepairStatus()
    tests: list[Tested] = []  # each GPU's latest
    tested_as: str | None = None  # the start-up taint stays until this is the node's uid; None if no test is needed
    maintenance: str = ""
    position: Position = Position()
    labels: dict[str, str] = {}  # of its inventory, besides the health label
    vitals: Vitals = Vitals()
    simulated: bool = False
    problems: dict[str, str] = {}  # smid's own, by part: store, elasticsearch, kubernetes, ...
