"""What the NVIDIA driver logs without an Xid."""

import re
from collections.abc import Iterator

from smid.health.check import LogRule
from smid.model.findings import Action, Clears, Finding, Reason, Recovery, Severity
from smid.model.pci import pci_address

from .wording import aside

FELL_OFF_BUS = Reason(
    "nvrm-fell-off-bus",
    Severity.FAULTY,
    Action.REBOOT,
    "The GPU fell off the PCIe bus, and the driver cannot reach it.",
    "Reboot the node, or power-cycle it if the GPU stays away. If it recurs, check power, cooling and seating.",
    clears=Clears.BOOT,
    effect="gpu-down",
)
INIT_FAILED = Reason(
    "nvrm-init-failed",
    Severity.DEGRADED,
    Action.NONE,
    "The driver failed to initialise the GPU.",
    "The driver tries again at each use. If the GPU stays missing from nvidia-smi, power-cycle the node.",
    clears=Clears.QUIET,
    steady=3600,
)
API_MISMATCH = Reason(
    "nvrm-api-mismatch",
    Severity.INFO,  # a container with a stray library causes this on a healthy host
    Action.NONE,
    "A program used an NVIDIA library of another version than the kernel module's.",
    "Remove the driver's libraries from the container image, or finish the host's driver upgrade.",
    clears=Clears.QUIET,
)

_LINE_BREAK = re.compile(r"\s+(?:NVRM:\s+)?")
_GPU = r"GPU (?:at )?(?:PCI:)?(?P<pci>[0-9a-fA-F]+:[0-9a-fA-F:.]+?):? "
_FELL = re.compile(
    rf"NVRM: (?:GPU\d+ )?(?:{_GPU})?(?:GPU )?(?:has )?fallen off the bus"
    rf"|NVRM: The NVIDIA {_GPU.replace('<pci>', '<long_pci>')}(?:\(PCI ID: \S+\) )?"
    r"installed in this system has fallen off the bus"
)
_INIT = re.compile(rf"NVRM: (?:GPU\d+ )?(?:{_GPU})?(?P<what>(?:RmInitAdapter|rm_init_adapter)(?:\(\d+\))? failed.*)")
_VERSION = re.compile(r"version (\d+(?:\.\d+)+)")


def judge(message: str, driver: str | None) -> Iterator[Finding | Recovery]:
    if not message.startswith("NVRM: ") or message.startswith("NVRM: Xid"):
        return
    message = _LINE_BREAK.sub(" ", message)
    if match := _FELL.match(message):
        yield FELL_OFF_BUS.on(pci_address(match["pci"] or match["long_pci"] or "") or "")
    elif match := _INIT.match(message):
        yield INIT_FAILED.on(pci_address(match["pci"] or "") or "", aside(match["what"]))
    elif message.startswith("NVRM: API mismatch"):
        versions = zip(("library", "kernel module"), _VERSION.findall(message), strict=False)
        yield API_MISMATCH.on("", ", ".join(" ".join(pair) for pair in versions))
    elif message.startswith("NVRM: loading NVIDIA "):
        yield Recovery("", reset=True)


NVRM = LogRule("nvrm", ("NVRM: ",), judge, (FELL_OFF_BUS, INIT_FAILED, API_MISMATCH))
