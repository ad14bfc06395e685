"""Errors of the host's own memory in the kernel log."""

import re
from collections.abc import Iterator

from smid.health.check import LogRule
from smid.model.findings import Action, Clears, Finding, Reason, Severity

from .wording import aside

UNCORRECTED = Reason(
    "edac-uncorrected",
    Severity.FAULTY,
    Action.INSPECT,
    "A memory module had an error that ECC could not correct.",
    "Replace the module. The BMC's event log names its slot.",
    clears=Clears.PERSON,
    effect="memory-error",
    symptom_of=("memory-error",),
)
POISONED = Reason(
    "memory-page-poisoned",
    Severity.DEGRADED,  # the page may be a GPU's, on a coherent system, and the kernel has contained it
    Action.NONE,
    "The kernel took a corrupted page of memory out of use.",
    "Restart any job that was killed, and look in the BMC's event log for a failing module.",
    clears=Clears.QUIET,
    steady=86400,
    symptom_of=("memory-error",),
)
CORRECTED = Reason(
    "edac-corrected",
    Severity.INFO,
    Action.NONE,
    "ECC corrected an error in the host's memory.",
    "Nothing needs doing. The host check watches the rate.",
    clears=Clears.QUIET,
)

_EDAC = re.compile(r"EDAC (?:\w+ )?MC(?P<controller>\d+): (?:\d+ )?(?P<kind>[CU]E)\b(?:.*? on (?P<module>[^(]+))?")
_POISONED = re.compile(
    r"(?:Memory failure:|MCE) (?P<page>0x[0-9a-f]+): (?:Sending SIGBUS|Killing|(?:[\w -]+ )?[rR]ecovery\b)"
)


def judge(message: str, driver: str | None) -> Iterator[Finding]:
    if line := _EDAC.match(message):
        detail = f"mc{line['controller']} {line['module'] or ''}".strip()
        yield (UNCORRECTED if line["kind"] == "UE" else CORRECTED).on("", aside(detail))
    elif line := _POISONED.match(message):
        yield POISONED.on("", f"page {line['page']}")


MEMORY = LogRule("memory", ("EDAC ", "Memory failure: ", "MCE 0x"), judge, (UNCORRECTED, POISONED, CORRECTED))
