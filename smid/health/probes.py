"""Others' checks run beside smid. Their results join the snapshot, and a stand-in rule reads them from there."""

from collections.abc import Iterator

from ..model.findings import Finding, Reason
from .check import Check, CheckSettings, Rule
from .seen import Seen


def probed_check(name: str, reasons: tuple[Reason, ...], settings: type[CheckSettings] = CheckSettings) -> Check:
    def judge(seen: Seen) -> Iterator[Finding]:
        if result := seen.snapshot.probes.get(name):
            seen.judgement.judged |= result.judged
            seen.judgement.unknown |= result.unknown
            seen.judgement.first_look |= result.first_look
            yield from result.findings

    return Check(name, "host", rules=(Rule(judge, reasons),), settings=settings, advisory=True)
