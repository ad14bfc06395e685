"""All that the daemon must not forget."""

import msgspec

from .baseline import Baseline
from .incident import Incident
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


class State(msgspec.Struct):
    cursor: Cursor = msgspec.field(default_factory=Cursor)
    baseline: Baseline = msgspec.field(default_factory=Baseline)
    repair: RepairState = msgspec.field(default_factory=RepairState)
    maintenance: Maintenance = msgspec.field(default_factory=Maintenance)
    incidents: list[Incident] = []  # the open ones
    out_since: float | None = None  # the clock when the incident opened for which the node is cordoned
    faults: list[tuple[float, float]] = []  # the clock and the wall time at which each recent faulty incident closed
