"""PCIe Advanced Error Reporting in the kernel log. It may be about any device, so none of it cordons."""

import re
from collections.abc import Iterator

from smid.health.check import LogRule
from smid.model.findings import Action, Clears, Finding, Reason, Severity
from smid.model.pci import pci_address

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

_PCI = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"
# Linux 6.8 changed "Corrected" to "Correctable", and "received:" to "message received from".
_AER = re.compile(
    rf"(?:[\w-]* )?(?P<reporter>{_PCI}): (?:AER: +)?(?:PCIe Bus Error: severity=|Multiple )?"
    r"(?:Correct(?:ed|able)|Uncorrect(?:ed|able) \((?P<word>Fatal|Non-Fatal)\))"
    rf"(?: error (?:message )?received(?::| from)? ?(?P<source>{_PCI})?|, type=(?P<layer>[^,]*))"
)
_REASONS = {"Fatal": FATAL, "Non-Fatal": NONFATAL, None: CORRECTED}


def judge(message: str, driver: str | None) -> Iterator[Finding]:
    if line := _AER.match(message):
        # The port's line and the device's own then name the same subject.
        device = pci_address(line["source"] or line["reporter"]) or ""
        yield _REASONS[line["word"]].on(device, line["layer"] or f"reported by {line['reporter']}")


AER = LogRule("aer", ("AER: ", "PCIe Bus Error"), judge, (FATAL, NONFATAL, CORRECTED))
