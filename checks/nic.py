"""InfiniBand and RoCE ports, against what they have been. A port that was never up is no fault."""

from collections.abc import Iterator

from smid.health.check import Check, rule
from smid.health.seen import Seen
from smid.model.baseline import Part
from smid.model.findings import Action, Finding, Reason, Severity
from smid.model.pci import Kind
from smid.model.reading import UNSUPPORTED, Unknown, Unsupported, value_or
from smid.model.snapshot import Nic, Port
from smid.model.text import listed

from .expected import port_rates
from .nic_log import MLX5
from .siblings import usual

_FLAPS, _FLAP_WINDOW = 3, 600
# The growth that counts, and over how many seconds. The rates are NVSentinel's; for the first, the InfiniBand
# specification's bit error rate of 1e-12.
_RATES = {
    "symbol_error": (120, 3600),
    "link_error_recovery": (5, 60),
    "port_rcv_errors": (600, 60),
    "port_xmit_discards": (6000, 60),
    "excessive_buffer_overrun_errors": (1, 60),
    "local_link_integrity_errors": (1, 60),
    "rnr_nak_retry_err": (60, 60),
    "local_ack_timeout_err": (60, 60),
    "roce_slow_restart": (600, 60),
}
# These counters stop at the most that their 4, 8 or 16 bits hold.
_CEILINGS = {
    "excessive_buffer_overrun_errors": 15,
    "local_link_integrity_errors": 15,
    "link_downed": 255,
    "link_error_recovery": 255,
    "symbol_error": 65535,
    "port_rcv_errors": 65535,
    "port_xmit_discards": 65535,
}
_CABLE = "Check the cable, the transceiver and the switch port."

PORT_DOWN = Reason(
    "port-down",
    Severity.FAULTY,
    Action.NONE,
    "An RDMA port that was up is down.",
    f"{_CABLE} If it is out of use on purpose: smid baseline accept.",
    after=5,
    steady=30,
    boot_grace=True,
    remote=True,
    effect="port-down",
    symptom_of=("rdma-down",),
)
FLAPPING = Reason(
    "port-flapping",
    Severity.FAULTY,
    Action.NONE,
    "An RDMA port keeps going down and up.",
    _CABLE,
    steady=60,
    remote=True,
)
PORT_SLOW = Reason(
    "port-slow",
    Severity.DEGRADED,
    Action.INSPECT,
    "An RDMA port runs slower or narrower than it has.",
    _CABLE,
    after=20,
    remote=True,
)
PORT_ERRORS = Reason(
    "port-errors", Severity.DEGRADED, Action.NONE, "An RDMA port's error counters are growing.", _CABLE, steady=600
)
SATURATED = Reason(
    "counter-saturated",
    Severity.INFO,
    Action.NONE,
    "A port counter is saturated, so it can show no new errors.",
    "Reset the port's counters with `perfquery -R`.",
)
MISSING = Reason(
    "nic-missing",
    Severity.FAULTY,
    Action.REBOOT,
    "A NIC that this host had is gone.",
    "Reboot; if it stays away, reseat it. If it was taken out on purpose: smid baseline accept.",
    after=5,
    boot_grace=True,
    effect="port-down",
    symptom_of=("rdma-down",),
)
TOO_FEW = Reason(
    "nic-too-few",
    Severity.FAULTY,
    Action.NONE,
    "The host has fewer RDMA devices or active ports than the settings expect.",
    "Compare `ibstat` with a sibling host.",
    after=20,
    steady=30,
    boot_grace=True,
    remote=True,
    symptom_of=("port-down", "rdma-down"),
)
MIXED_FIRMWARE = Reason(
    "nic-firmware-mixed",
    Severity.DEGRADED,
    Action.NONE,
    "The NIC runs other firmware than its siblings of the same board.",
    "Bring them to one version. If it is meant to be so: smid baseline accept.",
)


def _ports(seen: Seen) -> Iterator[tuple[Nic, Part, Port]]:
    for nic, ports in seen.each(seen.snapshot.nics, lambda nic: UNSUPPORTED if nic.virtual_function else nic.ports):
        yield from ((nic, seen.baseline.parts[nic.id], port) for port in ports)


def _gravest(part: Part) -> Severity:
    """A host whose management link fails drops out of the cluster by itself."""
    return Severity.DEGRADED if part.management else Severity.FAULTY


@rule(PORT_DOWN)
def state(seen: Seen) -> Iterator[Finding]:
    for nic, part, port in _ports(seen):
        if port.number in part.ports and not port.up:
            detail = f"{nic.name} port {port.number} is {port.state} {port.physical_state}".strip()
            yield PORT_DOWN.on(nic, detail, severity=_gravest(part))


@rule(FLAPPING)
def flaps(seen: Seen) -> Iterator[Finding]:
    for nic, part, port in _ports(seen):
        if port.number in part.ports:
            # The port's own counters see drops between two readings; the state serves where they are saturated.
            drops = {name: port.counters.get(name) for name in ("link_downed", "carrier_down_count")}
            drops["state"] = int(not port.up)
            times = max(
                seen.link_growth(nic, f"{port.number} {name}", value, _FLAP_WINDOW)
                for name, value in drops.items()
                if value is not None
            )
            if times >= _FLAPS:
                detail = f"{nic.name} port {port.number}, {times} times in {_FLAP_WINDOW // 60} minutes"
                yield FLAPPING.on(nic, detail, severity=_gravest(part))


@rule(PORT_SLOW)
def rate(seen: Seen) -> Iterator[Finding]:
    for nic, part, port in _ports(seen):
        if not (best := part.ports.get(port.number)):
            continue
        if not port.up:
            seen.judgement.judged.discard(nic.id)
        elif port.rate and port.rate < best.speed:
            yield PORT_SLOW.on(nic, f"{nic.name} port {port.number}: {port.rate:g} Gb/s, was {best.speed:g}")
        elif port.width and port.width < best.width:
            yield PORT_SLOW.on(nic, f"{nic.name} port {port.number}: {port.width}X, was {best.width}X")


@rule(PORT_ERRORS, SATURATED)
def counters(seen: Seen) -> Iterator[Finding]:
    for nic, part, port in _ports(seen):
        if part.management or not (port.up or port.number in part.ports):
            continue
        growing = [
            f"{name} +{grown:,}"
            for name, (least, window) in _RATES.items()
            if name in port.counters
            and (grown := seen.link_growth(nic, f"{port.number} {name}", port.counters[name], window)) >= least
        ]
        if growing:
            yield PORT_ERRORS.on(nic, f"{nic.name} port {port.number}: {listed(growing)}")
        if stuck := [name for name, ceiling in _CEILINGS.items() if port.counters.get(name) == ceiling]:
            yield SATURATED.on(nic, f"{nic.name} port {port.number}: {listed(stuck)}")


@rule(MISSING)
def presence(seen: Seen) -> Iterator[Finding]:
    snapshot = seen.snapshot
    working = {nic.id for nic in value_or(snapshot.nics, ())}
    on_bus = {device.id: device for device in snapshot.on_bus(Kind.NIC)}
    for part in seen.baseline.of_kind(Kind.NIC):
        if isinstance(snapshot.pci, Unsupported) and isinstance(snapshot.nics, Unsupported):
            return
        seen.judge(next((nic for nic in (snapshot.pci, snapshot.nics) if isinstance(nic, Unknown)), True), part.id)
        device = on_bus.get(part.id)
        if part.id in seen.judgement.unknown or part.id in working or (device and device.passed_through):
            continue
        if device is None:
            yield MISSING.on(part, part.name, severity=_gravest(part) if part.ports else Severity.DEGRADED)
        elif part.ports and device.driver:
            # Its driver still has it, as when a pod's network namespace or a bond has taken the RDMA device.
            yield MISSING.on(part, f"{part.name} is out of sight", severity=Severity.DEGRADED, action=Action.NONE)
        elif part.ports:
            yield MISSING.on(part, f"{part.name} has no driver", severity=_gravest(part), action=Action.RELOAD_MODULE)


@rule(TOO_FEW)
def count(seen: Seen) -> Iterator[Finding]:
    expected, snapshot = seen.expected, seen.snapshot
    if not (expected.nics or expected.ports):
        seen.judgement.judged.update([""] if value_or(snapshot.nics, ()) else [])
        return
    # No RDMA devices at all is a count of 0, unless this is a capture that holds nothing but GPUs.
    absent = isinstance(snapshot.nics, Unsupported) and not isinstance(snapshot.pci, Unsupported)
    if (found := seen.judge(() if absent else snapshot.nics)) is None:
        return
    nics = [nic for nic in found if not nic.virtual_function]
    active = sum(port.up for nic in nics for port in seen.need(nic.ports) or ())
    if len(nics) < expected.nics:
        yield TOO_FEW.on("", f"{len(nics)} of {expected.nics} devices")
    elif active < expected.ports and not seen.judgement.unknown:
        yield TOO_FEW.on("", f"{active} of {expected.ports} ports")


@rule(MIXED_FIRMWARE)
def firmware(seen: Seen) -> Iterator[Finding]:
    known = seen.each(
        seen.snapshot.nics, lambda nic: (not nic.virtual_function and nic.board and nic.firmware) or UNSUPPORTED
    )
    nics = [nic for nic, _ in known]
    for nic in nics:
        versions = [other.firmware for other in nics if other.board == nic.board]
        common = usual(versions) or max(versions, key=lambda version: [part.zfill(8) for part in version.split(".")])
        if nic.firmware != common and not seen.baseline.parts[nic.id].accepted:
            yield MIXED_FIRMWARE.on(nic, f"{nic.name} has {nic.firmware}, others {common}")


CHECK = Check(
    "nic", "network", rules=(state, flaps, rate, port_rates, counters, presence, count, firmware), log_rules=(MLX5,)
)
