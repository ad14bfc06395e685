"""Errors of the host's own memory in the kernel log."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from smid.health.check import Context, LogRule
from smid.model.findings import Action, Clears, Finding, Reason, Severity

from .wording import aside

CORRECTED_PER_HOUR = 1000


def _uncorrected(name: str, summary: str) -> Reason:
    advice = "Replace the module. The BMC's event log names its slot."
    return Reason(
        name, Severity.FAULTY, Action.INSPECT, summary, advice, Clears.PERSON,
        effect="memory-error", symptom_of=("memory-error",),
    )  # fmt: skip


UNCORRECTED = _uncorrected("edac-uncorrected", "A memory module had an error that ECC could not correct.")
MACHINE_CHECK = _uncorrected("mce-uncorrected", "The CPU met an error in memory that ECC could not correct.")
INFORMATIONAL = Reason(
    "edac-informational",
    Severity.INFO,
    Action.NONE,
    "The firmware sent a note about memory, which EDAC counts as an uncorrected error.",
    "Nothing needs doing.",
    clears=Clears.QUIET,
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
    Severity.DEGRADED,
    Action.NONE,
    "ECC corrected an error in the host's memory.",
    "A few need nothing done. If they keep coming, replace the module at the next chance.",
    clears=Clears.QUIET,
    steady=3600,
    repeats=CORRECTED_PER_HOUR,
)

# Its start alone would fit in a process's name, so the location is needed too.
_EDAC = re.compile(
    r"EDAC (?:\w+ )?MC(?P<controller>\d{1,4}): (?:(?P<count>\d{1,9}) )?(?P<kind>[CU]E) "
    r"(?:.{0,200}?\bon (?P<module>[^(]{1,300}).{0,100}?\([\w ]{1,40}:|page 0x|- no information)"
)
_FIRMWARE_RECORD = re.compile(r"(?:\{\d+\})?\[Hardware Error\]: event severity: (?P<severity>\w+)")
_POISONED = re.compile(
    r"(?:Memory failure:|MCE) (?P<page>0x[0-9a-f]+): (?:Sending SIGBUS|Killing|(?:[\w -]+ )?[rR]ecovery\b)"
)
_MCE = re.compile(
    r"(?:mce: )?Uncorrected hardware memory error in \w+-access at (?P<address>\w+)|mce: Memory error not recovered"
    r"|mce: \[Hardware Error\]: Machine check: (?:Action required: )?(?:Data load|Instruction fetch error) in "
    r"|mce: \[Hardware Error\]: CPU \d+: Machine Check(?: Exception)?: \w+ Bank (?P<bank>\d+): (?P<status>[0-9a-f]{16})"
)
# In a machine check bank's status, by Intel's manual, volume 3B: the error's code is in the low 16 bits.
_VALID_AND_UNCORRECTED = 1 << 63 | 1 << 61
_FILTERED = 1 << 12
_OF_MEMORY = {*range(0x80, 0x100), 0x134, 0x150, 0x17A}  # a memory controller's; poison that was read or written back


def judge(message: str, context: Context) -> Iterator[Finding]:
    if line := _EDAC.match(message):
        yield _edac(line, context.heading)
    elif line := _POISONED.match(message):
        yield POISONED.on("", f"page {line['page']}")
    elif (line := _MCE.match(message)) and (not line["status"] or _is_uncorrected_memory(int(line["status"], 16))):
        where = f"bank {line['bank']}, status {line['status']}" if line["status"] else line["address"]
        yield MACHINE_CHECK.on("", where or "")


def _edac(line: re.Match[str], heading: str) -> Finding:
    controller, module = f"mc{line['controller']}", aside(line["module"] or "")
    if line["kind"] == "CE":
        return replace(CORRECTED.on(controller, module), times=int(line["count"] or 1))
    # Where the firmware reports first, EDAC calls whatever was not corrected uncorrected, a mere note included.
    record = _FIRMWARE_RECORD.match(heading)
    if record and record["severity"] == "info":
        return INFORMATIONAL.on(controller, module)
    if "APEI location" in line.string and not (record and record["severity"] in ("recoverable", "fatal")):
        detail = f"{controller} {module}; the kernel left out the firmware's record, which may be a mere note"
        return UNCORRECTED.on("", detail, severity=Severity.DEGRADED)
    return UNCORRECTED.on("", f"{controller} {module}".strip())


def _is_uncorrected_memory(status: int) -> bool:
    return status & _VALID_AND_UNCORRECTED == _VALID_AND_UNCORRECTED and status & 0xFFFF & ~_FILTERED in _OF_MEMORY


MEMORY = LogRule(
    "memory",
    ("EDAC ", "Memory failure: ", "MCE 0x", "mce: ", "hardware memory error", "]: event severity: "),
    judge,
    (UNCORRECTED, MACHINE_CHECK, INFORMATIONAL, POISONED, CORRECTED),
    heading=_FIRMWARE_RECORD,
    numbers=re.compile(r"^(?:EDAC .*?MC\d+: \d*|mce: .*?Bank \d+: \w+)").findall,
)
