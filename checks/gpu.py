"""Are the GPUs all there, and does the driver answer for each?"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from smid.health.check import Check, Context, LogRule, rule
from smid.health.seen import Seen
from smid.model.findings import Action, Clears, Finding, Reason, Severity
from smid.model.gpu import DRIVER, DriverState, Gpu, GpuError, Nvidia, UnreadGpu
from smid.model.pci import PCI_PATTERN, Kind, pci_address
from smid.model.reading import UNSUPPORTED, Reading, Unknown, Unsupported

from . import gpu_setup
from .xid_recovery import asking, recovery_action

MISSING = Reason(
    "gpu-missing",
    Severity.FAULTY,
    Action.REBOOT,
    "A GPU that this host had is gone from the PCI bus.",
    "Reboot; if it stays away, power-cycle and reseat it. If it was taken out on purpose: smid baseline accept.",
    effect="gpu-down",
)
TOO_FEW = Reason(
    "gpu-too-few",
    Severity.FAULTY,
    Action.REBOOT,
    "The host has fewer GPUs than the settings expect.",
    "Compare `lspci -d 10de:` with a sibling host, then power-cycle and reseat the missing one.",
    effect="gpu-down",
)
LOST = Reason(
    "gpu-lost",
    Severity.FAULTY,
    Action.REBOOT,
    "The driver has lost contact with the GPU.",
    "Reboot. If it happens again, check the GPU's power, seating and cooling.",
    effect="gpu-down",
)
UNLISTED = Reason(
    "gpu-unlisted",
    Severity.FAULTY,
    Action.REBOOT,
    "The GPU is on the PCI bus, but the driver does not list it.",
    "Look for RmInitAdapter in the kernel log, then reboot.",
    after=15,  # a GPU on its way to a virtual machine has no driver for a moment
    boot_grace=True,
    effect="gpu-down",
)
_SLOW_START = 60  # seconds that NVML may take to start, waking each GPU in turn
UNRESPONSIVE = Reason(
    "driver-unresponsive",
    Severity.FAULTY,
    Action.REBOOT,
    "The NVIDIA driver has stopped answering.",
    "Save `dmesg` and look for processes in state D, then reboot.",
    after=15,
    steady=20,
    boot_grace=True,
    symptom_of=("gpu-down",),
)
RECOVERY = Reason(
    "gpu-recovery-action",
    Severity.FAULTY,
    Action.RESET_GPU,
    "The driver asks for a recovery action on the GPU.",
    "Do what the driver asks. The Xid just before it says why.",
    effect="gpu-down",
)
INFOROM = Reason(
    "gpu-inforom-corrupted",
    Severity.DEGRADED,
    Action.INSPECT,
    "The GPU's infoROM is corrupted, so its record of bad memory cannot be trusted.",
    "Ask the vendor to reflash or replace the GPU.",
)
POWER = Reason(
    "gpu-power-cable",
    Severity.FAULTY,
    Action.INSPECT,
    "The GPU's external power is not properly attached.",
    "Check its power cables and the power supplies.",
)
INTERRUPT = Reason(
    "gpu-interrupt",
    Severity.FAULTY,
    Action.REBOOT,
    "The GPU's interrupts do not reach the kernel.",
    "Reboot. If it stays, check the firmware's interrupt settings.",
    after=15,
)
UNPOWERED = Reason(
    "nvrm-power-cable",
    Severity.FAULTY,
    Action.INSPECT,
    "The driver will not start the GPU, whose power cables are not all connected.",
    POWER.advice,
    clears=Clears.BOOT,
)
_REFUSALS = {GpuError.INSUFFICIENT_POWER: POWER, GpuError.IRQ_ISSUE: INTERRUPT}
_UNPOWERED = re.compile(rf"NVRM: (?:GPU\d+ )?GPU ({PCI_PATTERN}): GPU does not have the necessary power cables")


@rule(MISSING, TOO_FEW)
def presence(seen: Seen) -> Iterator[Finding]:
    """The bus against the remembered GPUs and the expected count."""
    snapshot, remembered = seen.snapshot, seen.baseline.of_kind(Kind.GPU)
    if not (remembered or seen.expected.gpus or seen.drives_gpus):
        if not (snapshot.on_bus(Kind.NPU) or seen.baseline.of_kind(Kind.NPU) or seen.expected.npus):
            seen.need(Unknown("no GPU or NPU was found, and none is expected"))
        return
    on_bus = {device.id for device in snapshot.on_bus(Kind.GPU)}
    if isinstance(snapshot.pci, Unsupported):  # only NVML can count, as in a capture from nvidia-smi
        nvidia = snapshot.nvidia
        if not (isinstance(nvidia, Nvidia) and nvidia.state is DriverState.OK and not nvidia.confined):
            return
        present = {gpu.id for gpu in nvidia.gpus} | {gpu.pci or str(gpu.index) for gpu in nvidia.unread}
    elif seen.need(snapshot.pci) is None:
        return
    else:
        # NVML's word stands in only where the bus shows nothing at all, as in a sandbox.
        present = on_bus or {gpu.id for gpu in snapshot.gpus if not seen.baseline.parts[gpu.id].on_bus}
    missing = [part for part in remembered if part.id not in present] if len(present) < len(remembered) else []
    if seen.drives_gpus or missing:
        seen.judgement.judged.update(present, [""])
    for part in missing:
        yield MISSING.on(part, f"{len(present)} of {len(remembered)} GPUs are left")
    if len(present) + len(missing) < seen.expected.gpus:
        yield TOO_FEW.on("", f"{len(present)} of {seen.expected.gpus}")


def _blame(gpu: UnreadGpu, subject: str) -> Finding:
    reason = _REFUSALS[gpu.fault] if gpu.fault else LOST
    return reason.on(subject, f"GPU {gpu.index}: {gpu.error}" if not subject else "" if gpu.fault else gpu.error)


@rule(LOST, UNLISTED, *_REFUSALS.values())
def contact(seen: Seen) -> Iterator[Finding]:
    """NVML against the bus. A broken GPU may give an error, or just drop out of NVML's count."""
    answering = set()
    for gpu, errors in seen.each_gpu(lambda gpu: gpu.errors):
        answering.add(gpu.id)
        yield from (_REFUSALS[error].on(gpu) for error in errors if error in _REFUSALS)
    nvidia = seen.snapshot.nvidia
    if not (isinstance(nvidia, Nvidia) and nvidia.state is DriverState.OK):
        return
    devices, parts = seen.snapshot.on_bus(Kind.GPU), seen.baseline.parts
    models = {device.model for device in devices if device.id in answering}
    broken = [gpu for gpu in nvidia.unread if gpu.lost or gpu.fault]
    named = {gpu.pci for gpu in nvidia.unread}
    yield from (_blame(gpu, gpu.pci) for gpu in broken if gpu.pci)
    nameless = [gpu for gpu in broken if not gpu.pci]

    silent = []
    for device in devices:
        if device.passed_through:
            seen.judgement.judged.update([device.id] if seen.drives_gpus else [])
        elif device.id not in answering | named:
            # Another model under another driver, such as an old card for the console, is none of NVML's business.
            foreign = answering and device.driver != "nvidia" and device.model not in models
            silent += [] if foreign and not parts[device.id].uuid else [device.id]
    if len(nameless) == len(silent):
        yield from map(_blame, nameless, sorted(silent))  # NVML counts in the bus's order
    else:
        refused = [gpu for gpu in nameless if gpu.fault]
        for address in silent:
            # Any of them may be the one with a loose cable, which no reboot mends.
            if refused or nvidia.confined or not (answering or nameless or parts[address].uuid):
                seen.need(Unknown("it is on the PCI bus, but NVML does not show it to smid"), address)
            else:
                yield UNLISTED.on(address)
        gone = len(seen.baseline.of_kind(Kind.GPU)) > len(devices) > 0
        yield from (_blame(gpu, "") for gpu in (refused if silent or gone else nameless))
    if answering:
        seen.judge(True)


@rule(UNRESPONSIVE)
def driver(seen: Seen) -> Iterator[Finding]:
    """One time-out is only unknown, and so is a driver that has never answered on this host."""
    nvidia = seen.snapshot.nvidia
    if not (isinstance(nvidia, Nvidia) and seen.drives_gpus):
        return
    if nvidia.state is DriverState.OK:
        seen.judge(nvidia, DRIVER)
    elif nvidia.state is DriverState.TIMEOUT and any(part.uuid for part in seen.baseline.of_kind(Kind.GPU)):
        yield (replace(UNRESPONSIVE, after=_SLOW_START) if nvidia.starting else UNRESPONSIVE).on(DRIVER, nvidia.detail)


@rule(RECOVERY)
def recovery(seen: Seen) -> Iterator[Finding]:
    # Drivers before R565 have no such field, and answer other calls with "reset required" instead.
    for gpu, value in seen.each_gpu(
        lambda gpu: 0 if isinstance(gpu.recovery_action, Unsupported) else gpu.recovery_action
    ):
        if value := value or int(GpuError.RESET_REQUIRED in gpu.errors):
            name, severity, action = recovery_action(value)
            yield asking(RECOVERY, value).on(gpu, name, severity=severity, action=action)


@rule(INFOROM)
def inforom(seen: Seen) -> Iterator[Finding]:
    def corrupted(gpu: Gpu) -> Reading[bool]:
        return GpuError.CORRUPTED_INFOROM in gpu.errors or (UNSUPPORTED if gpu.inforom_pending else False)

    yield from (INFOROM.on(gpu) for gpu, found in seen.each_gpu(corrupted) if found)


def unpowered(message: str, context: Context) -> Iterator[Finding]:
    """Such a GPU may drop out of NVML's count, and then only this line shows that a reboot is of no use."""
    if (match := _UNPOWERED.match(message)) and (pci := pci_address(match[1])):
        yield UNPOWERED.on(pci)


CHECK = Check(
    "gpu",
    "gpu",
    rules=(presence, contact, driver, recovery, inforom, *gpu_setup.RULES),
    log_rules=(LogRule("power", ("NVRM: ",), unpowered, (UNPOWERED,)),),
)
