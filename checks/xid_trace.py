"""Hangs and crashes inside NVIDIA's kernel modules, told by the frames of the kernel's stack traces."""

import re
from collections.abc import Iterator

from smid.health.check import Context, LogRule
from smid.model.findings import Action, Clears, Finding, Reason, Severity
from smid.model.gpu import DRIVER

HUNG = Reason(
    "nvidia-task-hung",
    Severity.DEGRADED,  # a job can stall the driver for a while; `driver-unresponsive` tells when it has stopped
    Action.NONE,
    "A task is stuck inside the NVIDIA driver.",
    "Look for processes in state D. If they stay, save `dmesg` and reboot.",
    clears=Clears.QUIET,
    steady=3600,
    symptom_of=("gpu-down",),
)
OOPS = Reason(
    "nvidia-oops",
    Severity.DEGRADED,
    Action.REBOOT,
    "The kernel crashed inside the NVIDIA driver, which may still hold its locks.",
    "Save `dmesg` for NVIDIA, and reboot once the jobs have ended.",
    clears=Clears.BOOT,
    symptom_of=("gpu-down",),
)

_HANG = re.compile(
    r"INFO: task .* blocked (?:in I/O wait )?for more than \d+ seconds|(?:rcu: )?INFO: rcu_\w+ (?:self-)?detected stall"
    r"|(?:(?:NMI )?watchdog: )?(?:BUG: soft lockup - CPU|(?:CPU\d+: )?Watchdog detected hard LOCKUP)",
    re.DOTALL,
)
_CRASH = re.compile(
    r"BUG: (?:kernel NULL pointer dereference|unable to handle )|Unable to handle kernel |kernel BUG at \S+:\d+!"
    r"|(?:Internal error: )?Oops(?: - \w+)?: .*\[#\d+\] |general protection fault.*\[#\d+\] "
)
# What ends a trace, or starts one that is only a warning, leaves the frames after it with no crash to belong to.
_NEITHER = re.compile(r" *</TASK>|---\[ end trace |-+\[ cut here \]|WARNING: CPU: ")
_HEADING = re.compile("|".join(part.pattern for part in (_HANG, _CRASH, _NEITHER)), re.DOTALL)
# A frame marked "?" is only a leftover on the stack, and does not match.
_FRAME = re.compile(
    r" *(?:RIP: \w{4}:|pc : |IP: )?(?:\[<\w+>\] +)*(?P<function>[\w.]+)\+0x\w+/0x\w+ \[(?P<module>nvidia\w*)[\] ]"
)
_KEYWORDS = (
    " [nvidia",
    "INFO: ",
    "BUG",
    "LOCKUP",
    "Oops",
    "Unable to handle kernel",
    "general protection fault",
    "</TASK>",
    "---[ ",
    "WARNING: CPU",
)


def judge(message: str, context: Context) -> Iterator[Finding]:
    if context.heading and (frame := _FRAME.match(message)):
        detail = f"{frame['function']} in {frame['module']}"
        if _HANG.match(context.heading):
            yield HUNG.on(DRIVER, detail)
        elif _CRASH.match(context.heading):
            yield OOPS.on(DRIVER, detail)


TRACE = LogRule("trace", _KEYWORDS, judge, (HUNG, OOPS), heading=_HEADING)
