"""NVLink: links that are down or erring, and the GPU's place in the NVSwitch fabric."""

import re
from collections.abc import Iterator

from smid.health.check import Check, rule
from smid.health.seen import Seen
from smid.model.findings import Action, Clears, Finding, Reason, Severity
from smid.model.gpu import SWITCH, Fabric, FabricState, Gpu
from smid.model.pci import Kind
from smid.model.reading import value_or
from smid.model.snapshot import ServiceName
from smid.model.text import listed

from .nvlink_log import SXID
from .siblings import usual

FABRIC = "fabric"  # the subject of what is wrong with every GPU alike

# Plug-in cards have NVLink only where someone fitted a bridge, and NVML cannot say whether anyone did.
_CARD = re.compile(r"PCIE|\bNVL\b|RTX|Quadro|TITAN|Active|\bA[34]0\b", re.IGNORECASE)
_HGX_BLACKWELL = re.compile(r"\bB[123]00\b")  # not GB200 or GB300, whose switches are in trays of their own
_CAUSES = ("gpu-down", "fabric-down")
# Growth within a minute. DCGM warns at one CRC error; a few, each mended by a replay, cost nothing.
_NOTABLE = {"crc": 10, "replay": 10, "recovery": 1, "packet": 1, "symbol": 1, "integrity": 1, "recovery_failed": 1}
_RUINOUS = {"crc": 6000, "recovery_failed": 1}  # DCGM fails at 100 CRC errors a second

LINK_DOWN = Reason(
    "nvlink-down",
    Severity.FAULTY,
    Action.RESET_GPU,
    "The GPU has fewer NVLinks up than it had, or than its siblings have.",
    "Reset the GPU; if the links stay down, reseat it. If it is meant to be so: smid baseline accept.",
    after=15,
    boot_grace=True,
    symptom_of=_CAUSES,
)
ALL_DOWN = Reason(
    "nvlink-fabric-down",
    Severity.FAULTY,
    Action.NONE,
    "Every GPU has lost NVLinks, which points to a switch.",
    "Check the NVSwitches and Fabric Manager's log.",
    after=15,
    steady=60,
    boot_grace=True,
    remote=True,
    symptom_of=_CAUSES,
)
SWITCH_MISSING = Reason(
    "nvswitch-missing",
    Severity.FAULTY,
    Action.REBOOT,
    "An NVSwitch that this host had is gone from the PCI bus.",
    "Power-cycle the host. If it stays away, the baseboard needs service.",
    effect="fabric-down",
)
ERRORS = Reason(
    "nvlink-errors",
    Severity.DEGRADED,
    Action.NONE,
    "NVLink error counters are growing.",
    "If it goes on, reseat the GPU or its cable cartridge.",
    steady=600,
    boot_grace=True,
    symptom_of=_CAUSES,
)
ERROR_STORM = Reason(
    "nvlink-error-storm",
    Severity.FAULTY,
    Action.RESET_GPU,
    "An NVLink errs so often that it cannot carry traffic.",
    "Reset the GPU to retrain its links. If it comes again, reseat it.",
    Clears.RESET,
    symptom_of=_CAUSES,
)
UNREGISTERED = Reason(
    "fabric-unregistered",
    Severity.FAULTY,
    Action.NONE,
    "The GPU has not joined the NVSwitch fabric, so CUDA cannot start on it.",
    "Read Fabric Manager's log, on this host or on the switch trays.",
    after=60,
    boot_grace=True,
    remote=True,
    symptom_of=_CAUSES,
)
UNHEALTHY = Reason(
    "fabric-unhealthy",
    Severity.FAULTY,
    Action.NONE,
    "The NVSwitch fabric is unhealthy for the GPU.",
    "Read Fabric Manager's log, and check the partition's configuration.",
    after=30,
    steady=60,
    boot_grace=True,
    remote=True,
    symptom_of=_CAUSES,
)
LIMITED = Reason(
    "fabric-limited",
    Severity.DEGRADED,
    Action.NONE,
    "The NVSwitch fabric gives the GPU less than its full bandwidth.",
    "Look for a switch or a trunk link that is down.",
    after=30,
    steady=60,
    remote=True,
    symptom_of=_CAUSES,
)
CLIQUE = Reason(
    "clique-mismatch",
    Severity.DEGRADED,
    Action.INSPECT,
    "The GPU is in another NVLink partition than its siblings.",
    "Jobs cannot use NVLink between them. Check the partitions on the fabric's controller.",
    after=60,
    boot_grace=True,
)


def drives_switches(seen: Seen) -> bool:
    return any(not switch.passed_through for switch in seen.snapshot.on_bus(Kind.NVSWITCH))


def on_switch_board(seen: Seen) -> bool:
    """Whether the NVSwitches are on the GPUs' own baseboard, where the bus may show nothing of them."""
    return drives_switches(seen) or any(_HGX_BLACKWELL.search(gpu.name) for gpu in seen.snapshot.gpus)


def _remotes(seen: Seen) -> set[str]:
    return {link.remote for gpu in seen.snapshot.gpus for link in value_or(gpu.nvlinks, ()) if link.remote}


def _peer_withdrawn(seen: Seen) -> bool:
    """Without a switch, links end at other GPUs, and drop when one turns to MIG or goes to a virtual machine."""
    snapshot = seen.snapshot
    if (
        drives_switches(seen)
        or SWITCH in _remotes(seen)
        or any(isinstance(gpu.fabric, Fabric) for gpu in snapshot.gpus)
    ):
        return False
    return any(gpu.mig is True for gpu in snapshot.gpus) or any(
        device.passed_through for device in snapshot.on_bus(Kind.GPU)
    )


def _links_expected(seen: Seen, gpu: Gpu, up: dict[str, int]) -> int:
    part = seen.baseline.parts[gpu.id]
    if part.accepted or (not up[gpu.id] and _CARD.search(gpu.name)):
        return part.links
    siblings = max(up.get(other.id, 0) for other in seen.snapshot.gpus if other.name == gpu.name)
    if seen.snapshot.machine.virtual and _remotes(seen) - {SWITCH}:
        siblings = min(siblings, 1)  # a guest with part of a mesh has more links on some GPUs than on others
    return max(part.links, siblings, int(drives_switches(seen)))


@rule(LINK_DOWN, ALL_DOWN)
def links(seen: Seen) -> Iterator[Finding]:
    read = list(seen.each_gpu(lambda gpu: gpu.nvlinks))
    up = {gpu.id: sum(link.up for link in links) for gpu, links in read}
    short = {}
    for gpu, links in () if _peer_withdrawn(seen) else read:
        if links and up[gpu.id] < (expected := _links_expected(seen, gpu, up)):
            down = [link.index for link in links if not link.up]
            short[gpu.id] = f"{up[gpu.id]} of {expected if up[gpu.id] else max(expected, len(links))} up"
            short[gpu.id] += f"; down: {listed(down)}" if down and up[gpu.id] else ""
    if read and not seen.judgement.unknown:
        seen.judge(True, FABRIC)
    if len(short) == len(read) > 1:
        yield ALL_DOWN.on(FABRIC, short[read[0][0].id])
        seen.judgement.judged -= short.keys()
    else:
        yield from (LINK_DOWN.on(subject, detail) for subject, detail in short.items())


@rule(SWITCH_MISSING)
def switches(seen: Seen) -> Iterator[Finding]:
    present = {switch.id for switch in seen.snapshot.on_bus(Kind.NVSWITCH)}
    for part in seen.baseline.of_kind(Kind.NVSWITCH):
        if seen.judge(seen.snapshot.pci, part.id) is not None and part.id not in present:
            yield SWITCH_MISSING.on(part)


@rule(ERRORS, ERROR_STORM)
def errors(seen: Seen) -> Iterator[Finding]:
    for gpu, totals in seen.each_gpu(lambda gpu: gpu.nvlink_errors):
        grown = {name: seen.link_growth(gpu, f"nvlink {name}", getattr(totals, name), 60) for name in _NOTABLE}
        if notable := [f"{name} +{grown[name]:,}" for name, least in _NOTABLE.items() if grown[name] >= least]:
            ruinous = any(grown[name] >= least for name, least in _RUINOUS.items())
            yield (ERROR_STORM if ruinous else ERRORS).on(gpu, f"{listed(notable)} in a minute")


def _fabric_finding(seen: Seen, subject: str, fabric: Fabric) -> Finding | None:
    if fabric.state is not FabricState.COMPLETED:
        # Where the fabric is managed elsewhere, GPUs are known to work for long in these states.
        local = on_switch_board(seen) or ServiceName.FABRIC_MANAGER in seen.baseline.services
        return UNREGISTERED.on(subject, fabric.state, severity=None if local else Severity.DEGRADED)
    if fabric.error:
        return UNREGISTERED.on(subject, fabric.error)
    if fabric.faults:
        return UNHEALTHY.on(subject, listed(fabric.faults))
    return LIMITED.on(subject, listed(fabric.limits)) if fabric.limits else None


@rule(UNREGISTERED, UNHEALTHY, LIMITED)
def fabric(seen: Seen) -> Iterator[Finding]:
    read = list(seen.each_gpu(lambda gpu: gpu.fabric))
    found = [finding for gpu, state in read if (finding := _fabric_finding(seen, gpu.id, state))]
    if read and not seen.judgement.unknown:
        seen.judge(True, FABRIC)
    if len(found) == len(read) > 1 and len({finding.reason.name for finding in found}) == 1:
        yield found[0].reason.on(FABRIC, found[0].detail, severity=found[0].severity)
        seen.judgement.judged -= {finding.subject for finding in found}
    else:
        yield from found


@rule(CLIQUE)
def cliques(seen: Seen) -> Iterator[Finding]:
    places = {
        gpu.id: f"{state.cluster_uuid or 'local'}.{state.clique}"
        for gpu, state in seen.each_gpu(lambda gpu: gpu.fabric)
        if state.state is FabricState.COMPLETED and not state.error and state.clique is not None
    }
    common = usual(places.values()) or next(iter(places.values()), None)
    for subject, place in places.items():
        if place != common and not seen.baseline.parts[subject].accepted:
            yield CLIQUE.on(subject, f"{place} against {common}")


CHECK = Check("nvlink", "gpu", rules=(links, switches, errors, fabric, cliques), log_rules=(SXID,))
