"""What the NVIDIA driver logs without an Xid."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from smid.health.check import Context, LogRule
from smid.model.findings import Action, Clears, Finding, Reason, Recovery, Severity
from smid.model.gpu import DRIVER, Nvidia
from smid.model.pci import pci_address
from smid.model.snapshot import Snapshot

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
RESET_REQUIRED = Reason(
    "nvrm-reset-required",
    Severity.FAULTY,
    Action.RESET_GPU,
    "The driver says that a GPU needs a reset.",
    "Find the GPU with `nvidia-smi -q`, stop its jobs and reset it.",
    clears=Clears.RESET,
    symptom_of=("gpu-down",),
)
UVM_FATAL = Reason(
    "uvm-fatal",
    Severity.FAULTY,
    Action.REBOOT,
    "Unified memory had a fatal error, after which CUDA starts on no GPU.",
    "Reboot the node. An Xid just before it names the GPU that caused it.",
    clears=Clears.BOOT,
    symptom_of=("gpu-down",),
)
LINK_DISCOVERY = Reason(
    "nvrm-nvlink-discovery",
    Severity.DEGRADED,  # the line names no GPU; the nvlink check reads the links, and cordons for one that is down
    Action.NONE,
    "The driver failed to discover a GPU's NVLinks.",
    "Compare the GPUs in `nvidia-smi nvlink -s`. If links are down or jobs hang, reboot the node.",
    clears=Clears.QUIET,
    steady=3600,
    symptom_of=("gpu-down", "fabric-down"),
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
# The open driver's assertions quote the status that failed them, and name no GPU by its address.
_LOST = re.compile(r"GPU lost from the bus \[NV_ERR_GPU_IS_LOST\]")
_NEEDS_RESET = re.compile(r"Reset required \[NV_ERR_RESET_REQUIRED\]")
_LIKELY_RESET = re.compile(rf"NVRM: Rate limiting GSP RPC error prints for {_GPU}.*likely needs to be reset")
_UVM = re.compile(r"uvm encountered global fatal error (0x\w+)")
_DISCOVERY = re.compile(r"Getting peer\d+'s postRxDetLinkMask failed|Failed to update Rx Detect Link mask")
_VERSION = re.compile(r"version (\d+(?:\.\d+)+)")


def judge(message: str, context: Context) -> Iterator[Finding | Recovery]:
    if not message.startswith(("NVRM: ", "NVRM ")) or message.startswith("NVRM: Xid"):
        return
    message = _LINE_BREAK.sub(" ", message)
    if match := _FELL.match(message):
        yield FELL_OFF_BUS.on(pci_address(match["pci"] or match["long_pci"] or "") or "")
    elif match := _INIT.match(message):
        yield INIT_FAILED.on(pci_address(match["pci"] or "") or "", aside(match["what"]))
    elif match := _LIKELY_RESET.match(message):
        yield RESET_REQUIRED.on(pci_address(match["pci"]) or DRIVER, "its GSP has stopped answering")
    elif _LOST.search(message):
        yield replace(FELL_OFF_BUS, symptom_of=("gpu-down",)).on(DRIVER)
    elif _NEEDS_RESET.search(message):
        yield RESET_REQUIRED.on(DRIVER)
    elif match := _UVM.search(message):
        yield UVM_FATAL.on(DRIVER, f"error {match[1]}")
    elif match := _DISCOVERY.search(message):
        yield LINK_DISCOVERY.on(DRIVER, match[0])
    elif message.startswith("NVRM: API mismatch"):
        versions = zip(("library", "kernel module"), _VERSION.findall(message), strict=False)
        yield API_MISMATCH.on("", ", ".join(" ".join(pair) for pair in versions))
    elif message.startswith("NVRM: loading NVIDIA "):
        yield Recovery("", reset=True)


def weigh(finding: Finding, snapshot: Snapshot) -> Finding:
    """A GPU that the driver does not name may be one that the site knows to be dead, and has excluded."""
    may_be_excluded = finding.subject == DRIVER and isinstance(snapshot.nvidia, Nvidia) and snapshot.nvidia.excludes
    if may_be_excluded and finding.reason is not UVM_FATAL:
        return replace(finding, severity=Severity.INFO, action=Action.NONE)
    return finding


_REASONS = (FELL_OFF_BUS, RESET_REQUIRED, UVM_FATAL, LINK_DISCOVERY, INIT_FAILED, API_MISMATCH)
NVRM = LogRule("nvrm", ("NVRM: ", "NVRM nv"), judge, _REASONS, weigh=weigh)
