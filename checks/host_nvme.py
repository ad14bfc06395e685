"""NVMe drives that stop answering. They may hold only scratch space, so none of this cordons."""

import re
from collections.abc import Iterator

from smid.health.check import Context, LogRule
from smid.model.findings import Action, Clears, Finding, Reason, Severity

from .wording import aside

DOWN = Reason(
    "nvme-controller-down",
    Severity.DEGRADED,
    Action.INSPECT,
    "An NVMe drive stopped answering, and the kernel is resetting it.",
    "Read its `nvme smart-log`. If it recurs, reseat or replace the drive.",
    clears=Clears.QUIET,
    steady=86400,
)
DISABLED = Reason(
    "nvme-disabled",
    Severity.DEGRADED,
    Action.INSPECT,
    "The kernel has given up on an NVMe drive.",
    "Power-cycle the host, and replace the drive if it stays away.",
    clears=Clears.BOOT,
)

_NVME = re.compile(
    r"nvme (?P<drive>nvme\d+): (?P<what>(?P<down>controller is down; will reset|I/O .* timeout, reset controller)"
    r"|Device not ready; aborting|Removing after probe failure|Disabling device after reset failure"
    r"|I/O .* timeout, disable controller)"
)


def judge(message: str, context: Context) -> Iterator[Finding]:
    if line := _NVME.match(message):
        yield (DOWN if line["down"] else DISABLED).on(line["drive"], aside(message[line.start("what") :]))


NVME = LogRule("nvme", ("nvme nvme",), judge, (DOWN, DISABLED), numbers=re.compile(r"nvme nvme\d+").findall)
