"""PCIe links of GPUs and NICs, from the root port down, against their past and their siblings."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter

from smid.health.check import Check, rule
from smid.health.seen import Seen
from smid.model.baseline import NVML_LINK, Lanes, Part
from smid.model.findings import Action, Finding, Reason, Severity
from smid.model.pci import Aer, Kind, Link
from smid.model.reading import value_or
from smid.model.text import listed

from .pcie_log import AER, PROBE
from .siblings import usual

Measure = Callable[[Link | Lanes], float]
_WIDTH, _SPEED = attrgetter("width"), attrgetter("speed")

_WORKING_PSTATE = 2  # in slower states a GPU lowers its link's speed to save power
_CORRECTABLE_PER_MINUTE = 100
_RESEAT = "Reseat the card and its riser or cable."

NARROW = Reason(
    "pcie-narrow",
    Severity.DEGRADED,
    Action.INSPECT,
    "A PCIe link on the device's path has lost lanes.",
    f"{_RESEAT} If the slot is meant to be so: smid baseline accept.",
    after=20,
    symptom_of=("gpu-down",),
)
SLOW = Reason(
    "pcie-slow",
    Severity.DEGRADED,
    Action.INSPECT,
    "A PCIe link on the device's path has dropped to a slower generation.",
    f"{_RESEAT} If the slot is meant to be so: smid baseline accept.",
    after=30,
)
ERRORS = Reason(
    "pcie-errors",
    Severity.DEGRADED,
    Action.INSPECT,
    "PCIe errors are growing on the device's path.",
    _RESEAT,
    steady=600,
)
REPLAYS = Reason(
    "pcie-replays", Severity.DEGRADED, Action.NONE, "The GPU's PCIe link often has to resend.", _RESEAT, steady=600
)
ACS = Reason(
    "pcie-acs",
    Severity.DEGRADED,
    Action.NONE,
    "ACS sends GPU-to-NIC traffic through the CPU, which defeats GPUDirect RDMA.",
    "Turn ACS off on these bridges, in the firmware or with pci=disable_acs_redir.",
    boot_grace=True,  # many sites clear it from a boot script
)


@dataclass
class Path:
    part: Part
    model: str
    links: dict[str, Link]  # by hop
    own: set[str]  # the hops at both ends of the device's own link
    idle: bool
    whole: bool = True  # False while NVML, which may be alone in showing a fault, does not answer for it


def _paths(seen: Seen) -> list[Path]:
    seen.need(seen.snapshot.pci)
    parts, paths = seen.baseline.parts, {}
    for device in seen.snapshot.on_bus(Kind.GPU, Kind.NIC):
        if not device.passed_through:
            links = {hop.address: link for hop in device.path if (link := seen.need(hop.link, device.id))}
            own = {hop.address for hop in device.path[-2:]}
            paths[device.id] = Path(parts[device.id], device.model, links, own, idle=device.kind is Kind.GPU)
            paths[device.id].whole = device.kind is Kind.NIC or not parts[device.id].uuid
    for gpu in seen.snapshot.gpus:
        path = paths.setdefault(gpu.id, Path(parts[gpu.id], gpu.name, {}, set(), idle=True))
        path.idle, path.whole = value_or(gpu.pstate, 15) > _WORKING_PSTATE, True
        if link := seen.need(gpu.pcie, gpu.id):
            path.links[NVML_LINK] = link
            path.own.add(NVML_LINK)
    return [path for path in paths.values() if path.links]


def _role(path: Path) -> tuple[str, bool, float]:
    """NICs of one model serve as compute rails, storage and management, in slots of different widths."""
    return path.model, path.part.management, max((port.speed for port in path.part.ports.values()), default=0)


def _norms(paths: list[Path], measure: Measure) -> dict[str, float | None]:
    """By device: the narrowest point that most of its siblings have."""
    roles: dict[object, list[Path]] = {}
    for path in paths:
        roles.setdefault(_role(path), []).append(path)
    norms: dict[str, float | None] = {}
    for siblings in roles.values():
        norm = usual(min(map(measure, sibling.links.values())) for sibling in siblings)
        norms |= dict.fromkeys((sibling.part.id for sibling in siblings), norm)
    return norms


def _shortfall(path: Path, norm: float | None, measure: Measure, unit: str) -> str:
    """How the path falls short of its own best, or else of its siblings' norm."""
    now = {hop: measure(path.links[hop]) for hop in reversed(path.links)}

    def said(hop: str, than: str, better: float) -> str:
        where = "" if hop in (NVML_LINK, path.part.id) else f" at {hop}"
        return f"{unit.format(now[hop])}{where}, {than} {unit.format(better)}"

    for hop, value in now.items():
        if hop in path.part.pcie and value < (best := measure(path.part.pcie[hop])):
            return said(hop, "was", best)
    hop = min(now, key=now.__getitem__)
    if norm and now[hop] < norm and not path.part.accepted:
        return said(hop, "its siblings have", norm)
    return ""


@rule(NARROW)
def width(seen: Seen) -> Iterator[Finding]:
    paths = _paths(seen)
    norms = _norms(paths, _WIDTH)
    for path in paths:
        if path.whole:
            seen.judge(True, path.part.id)
        if detail := _shortfall(path, norms[path.part.id], _WIDTH, "x{:g}"):
            yield NARROW.on(path.part, detail)


@rule(SLOW)
def speed(seen: Seen) -> Iterator[Finding]:
    paths = _paths(seen)
    norms = _norms([path for path in paths if not path.idle], _SPEED)
    for path in paths:
        if path.idle:  # the links above its own still count, against their past
            path.links = {hop: link for hop, link in path.links.items() if hop not in path.own}
        else:
            seen.judge(True, path.part.id)
        if path.links and (detail := _shortfall(path, norms.get(path.part.id), _SPEED, "{:g} GT/s")):
            yield SLOW.on(path.part, detail)


@rule(ERRORS)
def errors(seen: Seen) -> Iterator[Finding]:
    for device in seen.snapshot.on_bus(Kind.GPU, Kind.NIC, Kind.NVSWITCH, Kind.NPU):
        growing = []
        for hop in device.path:
            if isinstance(aer := seen.judge(hop.aer, device.id), Aer):
                corrected = seen.growth(device, f"aer {hop.address}", aer.correctable, 60)
                uncorrected = seen.growth(device, f"aer! {hop.address}", aer.nonfatal + aer.fatal, 60)
                if uncorrected or corrected >= _CORRECTABLE_PER_MINUTE:
                    growing.append(f"{hop.address} +{corrected:,} corrected, +{uncorrected:,} not")
        if growing:
            yield ERRORS.on(device, f"{'; '.join(growing)} in a minute")


@rule(REPLAYS)
def replays(seen: Seen) -> Iterator[Finding]:
    for gpu in seen.snapshot.gpus:
        if (total := seen.judge(gpu.pcie_replays, gpu.id)) is not None:
            link = value_or(gpu.pcie, Link(speed=32, width=16))
            # DCGM's limit: what a bit error rate of 1e-12 would cause in a minute.
            most = math.ceil((link.max_speed or link.speed) * 0.06 * link.width)
            if (grown := seen.growth(gpu, "replays", total, 60)) > most:
                yield REPLAYS.on(gpu, f"{grown:,} in a minute")


@rule(ACS)
def acs(seen: Seen) -> Iterator[Finding]:
    """Only where a GPU shares a switch with an RDMA port in use. Virtual machines need ACS."""
    snapshot = seen.snapshot
    gpus, parts = snapshot.on_bus(Kind.GPU), seen.baseline.parts
    if not any(isinstance(hop.acs_redirects, bool) for gpu in gpus for hop in gpu.path):
        return
    seen.judge(True, "acs")
    if snapshot.machine.virtual or any(gpu.passed_through or parts[gpu.id].accepted for gpu in gpus):
        return
    nics = [nic for nic in snapshot.on_bus(Kind.NIC) if parts[nic.id].ports and not parts[nic.id].management]
    bridges: set[str] = set()
    for gpu, nic in ((gpu, nic) for gpu in gpus for nic in nics):
        shared = {hop.address for hop in gpu.path} & {hop.address for hop in nic.path}
        if len(shared) > 1:  # a root port and a switch
            between = [hop for hop in (*gpu.path[:-1], *nic.path[:-1]) if hop.address not in shared]
            bridges.update(hop.address for hop in between if hop.acs_redirects is True)
    if bridges:
        yield ACS.on("acs", listed(sorted(bridges)))


CHECK = Check("pcie", "host", rules=(width, speed, errors, replays, acs), log_rules=(AER, PROBE))
