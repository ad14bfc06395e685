"""Xids: the NVIDIA driver's numbered error reports. xid.toml says what each means."""

import re
from collections.abc import Hashable, Iterator
from functools import lru_cache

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
_STEM = re.compile(r"NVRM: Xid \(PCI:[0-9a-fA-F:.]+\): ([1-9][0-9]{0,2}),")
_WHOLE = re.compile("NVRM: Xid.*", re.DOTALL)  # of a line that has no stem, any number may matter
_DECODED = {str(code): code for code in (NVLINK_ERROR, RECOVERY_ACTION, TORN_DOWN, SMOOTHING_ON, *nvlink5.CODES)}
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
        severity, action = nvlink5.gravity(code, text, context.driver)
        yield reason.on(gpu, aside(nvlink5.detail(text)), severity=severity, action=action, code=code)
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


def stem(message: str, driver: str | None) -> Hashable:
    """The GPU, the code, and whatever `judge` decodes from the text."""
    if not (start := _STEM.match(message)):
        return None
    if not (code := _DECODED.get(start[1])):
        return start[0]
    if code in nvlink5.CODES and (usual := nvlink5.USUAL.fullmatch(message, start.end())):
        return start[0], nvlink5.gravity_of(code, *usual.groups(), driver)
    text = line["text"].strip() if (line := _XID.match(message)) else ""
    if code in nvlink5.CODES:
        return start[0], nvlink5.gravity(code, text, driver)
    if code == NVLINK_ERROR:
        return start[0], not text or _only_benign_bits(text)
    if code == TORN_DOWN:
        return start[0], _has_grave_cause(text)
    if code == RECOVERY_ACTION and (change := _change(text)) and change[1] != 0:
        return start[0], change
    return None  # it may take a fault back


def _detail(text: str, pid: str | None, name: str | None) -> str:
    process = aside(f"{name or ''}, pid {pid}") if pid and pid.isdecimal() and pid != "0" else ""
    return "; ".join(part for part in (aside(text), process) if part)


def _has_grave_cause(text: str) -> bool:
    cause = _CAUSE.search(text)
    return cause is not None and int(cause[1]) != SWITCH_TIMEOUT and reason_for(int(cause[1])).effect == "gpu-down"


def _only_benign_bits(text: str) -> bool:
    """With no bit set at all, nothing speaks against the driver's own word that the link failed."""
    match = _REGISTERS.search(text)
    return match is not None and _are_benign(match[1])


@lru_cache(maxsize=256)  # a storm repeats a few, and then costs a third less
def _are_benign(words: str) -> bool:
    registers = [int(word, 16) for word in words.split(",")]
    return any(registers) and not any(
        value & ~sum(1 << bit for bit in _BENIGN_BITS.get(index, ())) for index, value in enumerate(registers)
    )


def _change(text: str) -> tuple[int, int] | None:
    """The recovery action before and after."""
    changes = _CHANGE.findall(text)
    return (int(changes[-1][0], 16), int(changes[-1][1], 16)) if changes else None


def _recovery(reason: Reason, gpu: str, text: str) -> Iterator[Finding | Recovery]:
    if not (change := _change(text)):
        yield reason.on(gpu, severity=Severity.INFO, action=Action.NONE, code=RECOVERY_ACTION)
        return
    before, after = change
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


XID = LogRule("xid", ("NVRM: Xid",), judge, tuple(REASONS.values()), stem, weigh=weigh, numbers=_WHOLE.findall)
CHECK = Check("xid", "gpu", log_rules=(XID, NVRM, TRACE), reason_named=reason_named)
