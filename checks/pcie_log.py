"""PCIe errors in the kernel log, from AER and DPC. They may be about any device, so none of them cordons."""

import re
from collections.abc import Iterator

from smid.health.check import LogRule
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
_REASONS = {"Fatal": FATAL, "Non-Fatal": NONFATAL, None: CORRECTED}


def judge(message: str, driver: str | None) -> Iterator[Finding]:
    if line := _AER.match(message):
        # The port's line and the device's own then name the same subject.
        device = pci_address(line["source"] or line["reporter"]) or ""
        yield _REASONS[line["word"]].on(device, line["layer"] or f"reported by {line['reporter']}")
    elif line := _DPC.match(message):
        yield FATAL.on(pci_address(line["source"] or line["reporter"]) or "", f"contained by {line['reporter']}")


AER = LogRule("aer", ("AER: ", "Bus Error: severity", "DPC: containment"), judge, (FATAL, NONFATAL, CORRECTED))
