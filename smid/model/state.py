"""All that the daemon must not forget."""

from typing import Any

import msgspec

from .baseline import Baseline
from .counters import Counters
from .diagnosis import Tested
from .findings import Finding
from .incident import Incident, PastFault
from .repair import RepairState


class Cursor(msgspec.Struct, omit_defaults=True):
    """Where smid stands in the present boot."""

    boot: str = ""
    sequence: int | None = None  # the last kernel record that was judged
    clock: float = 0
    offset: float = 0  # `Now.clock` less the kernel's monotonic clock


class Maintenance(msgspec.Struct, omit_defaults=True):
    why: str = ""  # set by `smid maintenance`
    until: float = 0
    others: str = ""  # what the node's labels show
    others_since: float = 0
    active: str = ""  # the one in force


class Rebuild(msgspec.Struct):
    """A container has unloaded its driver."""

    began: float  # clock
    returned: float | None = None


class OldFault(msgspec.Struct):
    """What the log said before smid's first start."""

    check: str
    finding: Finding
    line: str
    age: float  # seconds before that start
    clock: float  # when smid read it


class ThisBoot(msgspec.Struct, omit_defaults=True):
    """What holds across a restart of smid, and ends with a reboot."""

    id: str = ""
    counters: Counters = msgspec.field(default_factory=Counters)
    plugins: dict[str, Counters] = {}  # each plug-in's own
    repeats: dict[str, dict[str, list[float]]] = {}  # by subject and reason: when a message that needs a count came
    history: list[OldFault] = []
    rebuilds: dict[str, Rebuild] = {}  # by container
    in_mig_mode: set[str] = set()  # the GPUs seen so since their last reset
    answered: set[str] = set()  # the UUIDs of the parts that were seen

    def forget(self, subject: str) -> None:
        """What came before a reset or a replacement is not this device's."""
        self.counters.forget(subject)
        self.in_mig_mode.discard(subject)
        self.history = [fault for fault in self.history if fault.finding.subject != subject]


class Inventory(msgspec.Struct):
    """What the last inventory event said."""

    clock: float
    facts: dict[str, Any]


class State(msgspec.Struct):
    cursor: Cursor = msgspec.field(default_factory=Cursor)
    baseline: Baseline = msgspec.field(default_factory=Baseline)
    repair: RepairState = msgspec.field(default_factory=RepairState)
    maintenance: Maintenance = msgspec.field(default_factory=Maintenance)
    this_boot: ThisBoot = msgspec.field(default_factory=ThisBoot)
    incidents: list[Incident] = []  # the open ones
    gpu_tests: dict[str, list[Tested]] = {}  # by UUID, oldest first
    out_since: float | None = None  # the clock when the incident opened for which the node is cordoned
    out_since_wall: float | None = None
    inventory: Inventory | None = None
    past_faults: list[PastFault] = []
    faults: list[tuple[float, float]] = []  # the clock and the wall time at which each recent faulty incident closed

    def boot(self, id: str) -> ThisBoot:
        """What holds in this boot. Another boot's is dropped."""
        if self.this_boot.id != id:
            self.this_boot = ThisBoot(id)
        return self.this_boot
