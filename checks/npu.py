"""Huawei Ascend chips: presence, health, memory, heat and HCCS links. Experimental: it has not met the hardware."""

from collections.abc import Callable, Iterator
from statistics import median_low
from typing import TypeVar

from smid.health.check import Check, CheckSettings, rule
from smid.health.seen import Seen
from smid.model.findings import Action, Finding, Reason, Severity
from smid.model.pci import Kind, pci_of
from smid.model.reading import UNSUPPORTED, Reading, Unknown, Unsupported, value_or
from smid.model.settings import Positive
from smid.model.snapshot import Npu
from smid.model.text import counted

T = TypeVar("T")

MOST_ISOLATED_PAGES = 64  # the size of the chip's table of bad pages

MISSING = Reason(
    "npu-missing",
    Severity.FAULTY,
    Action.REBOOT,
    "An NPU that this host should have is gone.",
    "If a reboot does not bring it back, reseat or replace the card. If it was removed on purpose, "
    "accept that with `smid baseline`.",
    after=20,
    boot_grace=True,
)
UNLISTED = Reason(
    "npu-unlisted",
    Severity.FAULTY,
    Action.REBOOT,
    "An NPU is on the PCI bus, and its driver does not list it.",
    "Look in the kernel log for why the driver could not start it.",
    after=20,
    boot_grace=True,
)
WARNING = Reason(
    "npu-warning",
    Severity.DEGRADED,
    Action.NONE,
    "The NPU reports a minor alarm.",
    "`npu-smi info -t health -i CARD -c CHIP` gives the error codes.",
)
ALARM = Reason(
    "npu-alarm",
    Severity.FAULTY,
    Action.REBOOT,
    "The NPU reports a major or critical alarm.",
    "`npu-smi info -t health -i CARD -c CHIP` gives the error codes. Replace the card if the alarm outlives a reboot.",
    boot_grace=True,
)
UNCORRECTED = Reason(
    "npu-ecc-uncorrected",
    Severity.FAULTY,
    Action.REBOOT,
    "The NPU's memory had an error that ECC could not correct.",
    "A restart takes the bad page out of use. Replace the card if such errors keep coming.",
)
WORN = Reason(
    "npu-memory-worn",
    Severity.FAULTY,
    Action.INSPECT,
    "The NPU cannot take any more bad memory pages out of use.",
    "Replace the card.",
)
HOT = Reason(
    "npu-hot",
    Severity.DEGRADED,
    Action.NONE,
    "The NPU is running hot.",
    "Check the fans, the airflow and the inlet temperature.",
    after=60,
    steady=60,
)
HCCS_FAULT = Reason(
    "npu-hccs-fault",
    Severity.FAULTY,
    Action.REBOOT,
    "The NPU reports a fault on an HCCS link to its peers.",
    "`npu-smi info -t hccs -i CARD -c CHIP` shows each link. Have the board checked if a reboot does not mend it.",
    after=20,
    boot_grace=True,
)
HCCS_NARROW = Reason(
    "npu-hccs-narrow",
    Severity.DEGRADED,
    Action.REBOOT,
    "The NPU's HCCS links use fewer lanes than they should.",
    "A reboot trains the links again. If it is wired that way on purpose, accept that with `smid baseline`.",
    after=20,
    boot_grace=True,
)


class NpuSettings(CheckSettings, frozen=True):
    hot: Positive = 95  # °C; npu-smi does not print the chip's own limit


def _chips(seen: Seen) -> Reading[tuple[Npu, ...]]:
    """What npu-smi lists. Its absence or failure matters only on a host with NPUs of its own."""
    npus, excluded = seen.snapshot.npus, seen.snapshot.excluded
    if isinstance(npus, tuple):
        return tuple(npu for npu in npus if npu.id not in excluded and npu.pci not in excluded)
    if devices := seen.snapshot.on_bus(Kind.NPU):
        wanted = any(not device.passed_through and device.address not in excluded for device in devices)
    else:
        wanted = bool(seen.expected.npus or seen.baseline.of_kind(Kind.NPU))
    if not wanted:
        return UNSUPPORTED
    return Unknown("this host should have NPUs, and npu-smi is not installed") if npus == UNSUPPORTED else npus


def _each(seen: Seen, pick: Callable[[Npu], Reading[T]]) -> Iterator[tuple[Npu, T]]:
    return seen.each(_chips(seen), pick)


@rule(MISSING, UNLISTED)
def presence(seen: Seen) -> Iterator[Finding]:
    snapshot = seen.snapshot
    remembered = [part.id for part in seen.baseline.of_kind(Kind.NPU)]
    devices = snapshot.on_bus(Kind.NPU)
    answered = seen.need(_chips(seen)) is not None
    listed = value_or(snapshot.npus, ())
    # Without npu-smi, only the bus can tell, and only that a whole card has left it.
    if not answered and (isinstance(snapshot.pci, Unknown | Unsupported) or not (remembered or seen.expected.npus)):
        return

    # Chips that smid cannot or may not ask count as present.
    unasked = {device.address for device in devices if device.passed_through or not answered}
    unasked |= set(snapshot.excluded)
    present = {npu.id for npu in listed} | {chip for chip in remembered if {chip, pci_of(chip)} & unasked}
    addresses = {pci_of(chip) for chip in present}
    unlisted = [device for device in devices if device.address not in addresses]
    count = len(present) + sum(device.address in unasked for device in unlisted)

    # With as many chips as ever, a new address is a renumbered bus.
    gone = [chip for chip in remembered if chip not in present] if count < len(remembered) else []
    for chip in gone:
        yield MISSING.on(chip, f"{count} of the {len(remembered)} remembered chips are present")
    silent = [device for device in unlisted if device.address not in unasked | {pci_of(chip) for chip in gone}]
    for device in silent:
        yield UNLISTED.on(device)
    if (answered or not devices) and count + len(gone) + len(silent) < seen.expected.npus:
        yield MISSING.on("", f"{count} of the {seen.expected.npus} expected chips are present")
    if answered:
        for subject in ("", *present, *remembered, *(device.address for device in devices)):
            seen.judge(True, subject)


@rule(WARNING, ALARM)
def health(seen: Seen) -> Iterator[Finding]:
    for npu, state in _each(seen, lambda npu: npu.health):
        if state != "OK":
            yield (WARNING if state == "Warning" else ALARM).on(npu, f"card {npu.card}, chip {npu.chip}: {state}")


@rule(UNCORRECTED)
def uncorrected_errors(seen: Seen) -> Iterator[Finding]:
    for npu, errors in _each(seen, lambda npu: npu.uncorrected_errors):
        if errors:
            yield UNCORRECTED.on(npu, f"{counted(errors, 'double-bit error')} since the last reset")


@rule(WORN)
def isolated_pages(seen: Seen) -> Iterator[Finding]:
    for npu, pages in _each(seen, lambda npu: npu.isolated_pages):
        if pages >= MOST_ISOLATED_PAGES:
            yield WORN.on(npu, f"{pages} pages are isolated")


@rule(HOT)
def heat(seen: Seen) -> Iterator[Finding]:
    for npu, temperature in _each(seen, lambda npu: npu.temperature):
        if temperature >= seen.settings.hot:
            yield HOT.on(npu, f"{temperature} °C")


def _lanes_due(seen: Seen, npu: Npu) -> tuple[int, str]:
    """The lanes that a chip should have, and how smid knows."""
    part = seen.baseline.parts.get(npu.id)
    remembered = part.links if part else 0
    siblings = [
        other.hccs_lanes
        for other in value_or(_chips(seen), ())
        if other.id != npu.id and other.name == npu.name and isinstance(other.hccs_lanes, int)
    ]
    usual = median_low(siblings) if siblings and not (part and part.accepted) else 0
    return (remembered, "it had") if remembered >= usual else (usual, "its siblings have")


@rule(HCCS_FAULT)
def hccs_health(seen: Seen) -> Iterator[Finding]:
    for npu, ok in _each(seen, lambda npu: npu.hccs_ok):
        never_linked = npu.hccs_lanes == 0 and _lanes_due(seen, npu)[0] == 0  # a card without a bridge
        if not ok and not never_linked:
            yield HCCS_FAULT.on(npu, f"card {npu.card}, chip {npu.chip}")


@rule(HCCS_NARROW)
def hccs_lanes(seen: Seen) -> Iterator[Finding]:
    for npu, lanes in _each(seen, lambda npu: npu.hccs_lanes):
        due, source = _lanes_due(seen, npu)
        if lanes < due:
            yield HCCS_NARROW.on(npu, f"{counted(lanes, 'lane')}, where {source} {due}")


CHECK = Check(
    "npu",
    "gpu",
    rules=(presence, health, uncorrected_errors, isolated_pages, heat, hccs_health, hccs_lanes),
    settings=NpuSettings,
)
