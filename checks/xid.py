"""Xids: the NVIDIA driver's numbered error reports. xid.toml says what each means."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from smid.health.check import Check, Context, LogRule
from smid.model.findings import Action, Clears, Finding, Reason, Recovery, Severity
from smid.model.gpu import RESET_ACTIONS
from smid.model.pci import pci_address
from smid.model.reading import Unsupported
from smid.model.snapshot import Snapshot

from . import nvlink5
from .wording import aside
from .xid_catalog import REASONS, news_in, reason_for, reason_named
from .xid_nvrm import NVRM
from .xid_recovery import asking, recovery_action
from .xid_trace import TRACE

NVLINK_ERROR = 74
RECOVERY_ACTION = 154
TORN_DOWN = 45
SWITCH_TIMEOUT = 109
SMOOTHING_ON, SMOOTHING_OFF = 162, 163

# A process chooses its own name, commas included, so `text` may start with the rest of one. That is at most 15
# characters: what is decoded below is longer, and is taken from the end.
_XID = re.compile(
    r"NVRM: Xid \((?:PCI:)?(?P<pci>[0-9a-fA-F:.]+)[^)]*\): (?P<code>[0-9]{1,10})(?:,\s*|\s+|$)"
    r"(?:pid=(?P<pid>[^,]*)(?:,\s*|$)(?:name=(?P<name>.*?)(?:,\s+|,?$))?)?(?P<text>.*)",
    re.DOTALL,
)
_DECODED = "|".join(map(str, (NVLINK_ERROR, RECOVERY_ACTION, SMOOTHING_ON, *nvlink5.CODES)))
_STEM = re.compile(rf"NVRM: Xid \(PCI:[0-9a-fA-F:.]+\): (?!{_DECODED}|45,.*previous Xid)[1-9][0-9]{{0,2}},")
_CAUSE = re.compile(r"caused by previous Xid ([0-9]{1,10})$")
_REGISTERS = re.compile(r"\(((?:0x[0-9a-fA-F]{1,8},\s*){5,6}0x[0-9a-fA-F]{1,8})\)\W*$")
_CHANGE = re.compile(r"changed from 0x([0-9a-fA-F]{1,8})(?: \([^)]*\))? to 0x([0-9a-fA-F]{1,8})")
# Xid 74's bits, by register, that NVIDIA's catalog calls harmless or the echo of an error elsewhere.
_BENIGN_BITS = {0: (0, 1, 20, 23, 30), 3: (16, 17), 4: (20, 23, 26, 29)}


def judge(message: str, context: Context) -> Iterator[Finding | Recovery]:
    if not (line := _XID.match(message)):
        return
    code, gpu, text = int(line["code"]), pci_address(line["pci"]) or "", line["text"].strip()
    reason = reason_for(code)
    if code == RECOVERY_ACTION:
        yield from _recovery(reason, gpu, text)
    elif code in nvlink5.CODES:
        detail, severity, action = nvlink5.decode(code, text, context.driver)
        yield reason.on(gpu, aside(detail), severity=severity, action=action, code=code)
    elif code == NVLINK_ERROR and (not text or _only_benign_bits(text)):  # NVML gives the code alone
        yield reason.on(gpu, aside(news_in(code, text)), severity=Severity.INFO, action=Action.NONE, code=code)
    elif code == TORN_DOWN and _has_grave_cause(text):
        # The cause itself may have left the log, or been another GPU's.
        noted = replace(reason, steady=3600, symptom_of=("gpu-down",))
        yield noted.on(gpu, _detail(text, line["pid"], line["name"]), severity=Severity.DEGRADED, code=code)
    else:
        yield reason.on(gpu, _detail(news_in(code, text), line["pid"], line["name"]), code=code)
        if code == SMOOTHING_ON and gpu:
            yield Recovery(gpu, withdraws=(reason_for(SMOOTHING_OFF).name,))


def _detail(text: str, pid: str | None, name: str | None) -> str:
    process = aside(f"{name or ''}, pid {pid}") if pid and pid.isdecimal() and pid != "0" else ""
    return "; ".join(part for part in (aside(text), process) if part)


def _has_grave_cause(text: str) -> bool:
    cause = _CAUSE.search(text)
    return cause is not None and int(cause[1]) != SWITCH_TIMEOUT and reason_for(int(cause[1])).effect == "gpu-down"


def _only_benign_bits(text: str) -> bool:
    """With no bit set at all, nothing speaks against the driver's own word that the link failed."""
    match = _REGISTERS.search(text)
    registers = [int(word, 16) for word in match[1].split(",")] if match else []
    return any(registers) and not any(
        value & ~sum(1 << bit for bit in _BENIGN_BITS.get(index, ())) for index, value in enumerate(registers)
    )


def _recovery(reason: Reason, gpu: str, text: str) -> Iterator[Finding | Recovery]:
    if not (changes := _CHANGE.findall(text)):
        yield reason.on(gpu, severity=Severity.INFO, action=Action.NONE, code=RECOVERY_ACTION)
        return
    before, after = (int(value, 16) for value in changes[-1])
    name, severity, action = recovery_action(after)
    detail = f"from {recovery_action(before)[0]} to {name}"
    yield asking(reason, after).on(gpu, detail, severity=severity, action=action, code=RECOVERY_ACTION)
    if after == 0 and gpu:
        yield Recovery(gpu, reset=before in RESET_ACTIONS, withdraws=(reason.name,))


def weigh(finding: Finding, snapshot: Snapshot) -> Finding:
    """A job's own bug can cause Xid 109 on every node that it lands on, so the GPU's readings have the last word."""
    if finding.code != SWITCH_TIMEOUT or isinstance(snapshot.nvidia, Unsupported):
        return finding
    reason = replace(finding.reason, clears=Clears.QUIET, steady=3600, repeats=3, effect="")
    return replace(finding, reason=reason, severity=Severity.DEGRADED, action=Action.RESTART_APP)


XID = LogRule("xid", ("NVRM: Xid",), judge, tuple(REASONS.values()), _STEM, weigh=weigh)
CHECK = Check("xid", "gpu", log_rules=(XID, NVRM, TRACE), reason_named=reason_named)
