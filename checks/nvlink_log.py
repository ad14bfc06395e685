"""SXids: the NVSwitch driver's error reports. Most say themselves whether they are fatal."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from smid.health.check import Context, LogRule
from smid.model.findings import Action, Clears, Finding, Reason, Severity
from smid.model.pci import pci_address

from .wording import aside

FATAL = Reason(
    "sxid-fatal",
    Severity.FAULTY,
    Action.REBOOT,
    "An NVSwitch had a fatal error, which stops the traffic between GPUs that passes through it.",
    "See first whether a GPU failed. Reboot the node; if it recurs, have the GPU baseboard checked.",
    clears=Clears.BOOT,
    effect="fabric-down",
    symptom_of=("gpu-down",),
)
HOT = Reason(
    "sxid-hot",
    Severity.DEGRADED,
    Action.NONE,
    "An NVSwitch is too hot, and slows its links.",
    "Check the node's fans, airflow and inlet temperature.",
    clears=Clears.QUIET,
    steady=3600,
)
NONFATAL = Reason(
    "sxid-nonfatal",
    Severity.INFO,
    Action.NONE,
    "An NVSwitch reported an event that does not stop the fabric.",
    "Nothing needs doing, unless jobs fail at the same time or one link keeps reporting.",
    clears=Clears.QUIET,
    symptom_of=("gpu-down",),
)

THERMAL_SLOWDOWN, THERMAL_SHUTDOWN = 10004, 10006
# One link has failed, or did not train. The reset of the GPU at its other end trains it again.
LINK_FAULTS = frozenset({20034, 25010})
# The driver prints these without the word: the switch's registers cannot be read, or its processor (SOE) has stopped.
_STOPPED = (10007, 26006, 26008)
ALWAYS_FATAL = frozenset({10003, THERMAL_SHUTDOWN, 12020, 22003, 22011, *range(23001, 23018), *_STOPPED, *LINK_FAULTS})
_LINK_FATAL = replace(
    FATAL,
    action=Action.RESET_GPU,
    clears=Clears.RESET,
    advice="Reset the GPU that logged Xid 74 at the same time, or else all of them. If it recurs, reseat that GPU.",
)

_SXID = re.compile(
    r"(?:nvidia-nvswitch\d*: )?SXid \((?:PCI:)?([0-9a-fA-F]{4,8}:[0-9a-fA-F:.]{5,7})\): ([0-9]{1,10})\b,?\s*(.*)"
)
_CONTINUATION = ("Severity ", "Data {")  # more about the error on the line before
_WORD = re.compile(r"(non-?)?fatal\b,?\s*", re.IGNORECASE)


def judge(message: str, context: Context) -> Iterator[Finding]:
    line = _SXID.match(message)
    if not line or line[3].startswith(_CONTINUATION):
        return
    code, text = int(line[2]), line[3]
    word = _WORD.match(text)
    # A shutdown that the board's own sensor calls for is logged under the slowdown's code.
    fatal = not word[1] if word else code in ALWAYS_FATAL or text.endswith("Shutting Down")
    reason = HOT if code == THERMAL_SLOWDOWN else NONFATAL
    if fatal:
        reason = _LINK_FATAL if code in LINK_FAULTS else FATAL
    detail = f"SXid {code} {text[word.end() if word else 0 :]}".strip()
    yield reason.on(pci_address(line[1]) or "", aside(detail), code=code)


SXID = LogRule("sxid", ("SXid (",), judge, (FATAL, HOT, NONFATAL), numbers=re.compile(r"SXid \(\S+ \d+").findall)
