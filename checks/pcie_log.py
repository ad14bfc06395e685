"""PCIe errors and failed probes in the kernel log. Only what is known to have stopped a GPU cordons."""

import re
from collections.abc import Iterator

from smid.health.check import Context, LogRule
from smid.model.findings import Action, Clears, Finding, Reason, Severity
from smid.model.pci import PCI_PATTERN, pci_address

FATAL = Reason(
    "aer-fatal",
    Severity.DEGRADED,
    Action.NONE,
    "A PCIe link had a fatal error.",
    "Find the device with lspci. If it recurs, reseat the device and its riser.",
    clears=Clears.QUIET,
    steady=3600,
    symptom_of=("gpu-down",),
)
GPU_UNRECOVERED = Reason(
    "aer-gpu-unrecovered",
    Severity.FAULTY,
    Action.REBOOT,
    "The GPU or NVSwitch did not recover from a fatal PCIe error.",
    "Reboot the node. If it recurs, reseat the device and its riser.",
    clears=Clears.BOOT,
    effect="gpu-down",
)
UNRECOVERED = Reason(
    "aer-unrecovered",
    Severity.DEGRADED,
    Action.NONE,
    "The kernel could not recover a device from a PCIe error.",
    "Find the device with lspci, and see whether it still works. If it recurs, reseat it and its riser.",
    clears=Clears.QUIET,
    steady=86400,
    symptom_of=("gpu-down",),
)
PROBE_FAILED = Reason(
    "probe-failed",
    Severity.DEGRADED,  # it may never have been meant for this driver; the gpu and nic checks know what the host had
    Action.NONE,
    "The driver could not take the GPU, NVSwitch or NIC.",
    "Read the driver's lines before it. For a missing BAR, turn on 64-bit decoding in the firmware, or power-cycle.",
    clears=Clears.QUIET,
    steady=3600,
)
NONFATAL = Reason(
    "aer-nonfatal",
    Severity.INFO,  # healthy hosts log unsupported requests while devices are probed
    Action.NONE,
    "A PCIe transaction failed, and the link stayed up.",
    "Nothing needs doing, unless the device's driver reports errors at the same time.",
    clears=Clears.QUIET,
)
CORRECTED = Reason(
    "aer-corrected",
    Severity.INFO,
    Action.NONE,
    "A PCIe link corrected an error.",
    "Nothing needs doing. The pcie check watches the rate on the links of GPUs and NICs.",
    clears=Clears.QUIET,
)

_REPORTER = rf"(?:[\w-]* )?(?P<reporter>{PCI_PATTERN}): "
# Linux 6.8 changed "Corrected" to "Correctable", and "received:" to "message received from".
_AER = re.compile(
    rf"{_REPORTER}(?:AER: +)?(?:(?:PCIe|CXL) Bus Error: severity=|Multiple )?"
    r"(?:Correct(?:ed|able)|Uncorrect(?:ed|able) \((?P<word>Fatal|Non-Fatal)\))"
    rf"(?: error (?:message )?received(?::| from)? ?(?P<source>{PCI_PATTERN})?|, type=(?P<layer>[^,]*))"
)
# With Downstream Port Containment a port takes the link down and keeps the error, so no AER line need come.
_DPC = re.compile(rf"{_REPORTER}DPC: containment event(?:.* received from (?P<source>{PCI_PATTERN}))?")
_UNRECOVERED = re.compile(
    rf"{_REPORTER}(?:AER: |DPC: )?(?:can't recover|device has no AER-aware driver|[Dd]evice recovery failed)"
)
_DRIVERS = r"(?P<driver>nvidia|nvidia-nvswitch|mlx5_core|mlx4_core)"
# Linux 6.9 changed the first form to the second. The probe is only put off with -517.
_PROBES = [
    re.compile(rf"{form} failed with error (?:code )?(?P<error>-(?!517)\d+)")
    for form in (
        rf"{_DRIVERS}: probe of (?P<device>{PCI_PATTERN})",
        rf"{_DRIVERS} (?P<device>{PCI_PATTERN}): (?:probe with driver \S+|\w+:\d+:\(pid \d+\): mlx5_\w+_one)",
    )
]
_REASONS = {"Fatal": FATAL, "Non-Fatal": NONFATAL, None: CORRECTED}


def judge(message: str, context: Context) -> Iterator[Finding]:
    if line := _AER.match(message):
        # The port's line and the device's own then name the same subject.
        device = pci_address(line["source"] or line["reporter"]) or ""
        yield _REASONS[line["word"]].on(device, line["layer"] or f"reported by {line['reporter']}")
    elif line := _DPC.match(message):
        yield FATAL.on(pci_address(line["source"] or line["reporter"]) or "", f"contained by {line['reporter']}")
    elif line := _UNRECOVERED.match(message):
        # NVIDIA's driver has no handler, so the kernel says this after an error that left the link working too.
        fatal = "(Fatal)" in context.heading or _DPC.match(context.heading)
        reason = GPU_UNRECOVERED if fatal and message.startswith(("nvidia ", "nvidia-nvswitch ")) else UNRECOVERED
        yield reason.on(pci_address(line["reporter"]) or "")


def judge_probe(message: str, context: Context) -> Iterator[Finding]:
    for line in filter(None, (form.match(message) for form in _PROBES)):
        yield PROBE_FAILED.on(pci_address(line["device"]) or "", f"{line['driver']}, error {line['error']}")


AER = LogRule(
    "aer",
    ("AER", "Bus Error: severity", "DPC: "),
    judge,
    (FATAL, GPU_UNRECOVERED, UNRECOVERED, NONFATAL, CORRECTED),
    heading=re.compile(rf"{_REPORTER}(?:DPC: containment event|.*\bUncorrect(?:ed|able) \((?:Non-)?Fatal\))"),
)
PROBE = LogRule("probe", (" failed with error ",), judge_probe, (PROBE_FAILED,), numbers=re.compile("-517").findall)
